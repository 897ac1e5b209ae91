#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

namespace holdall {

/// An enum with values 0, 1, 2... and a function `enum_names(E)` beside it that lists their names.
template <class E>
concept NamedEnum = std::is_enum_v<E> && requires(E value) { enum_names(value); };

template <NamedEnum E>
constexpr std::string_view name_of(E value) {
  return enum_names(value).at(static_cast<std::size_t>(value));
}

}  // namespace holdall
