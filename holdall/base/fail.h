// Internal: throwing with a formatted message.
#pragma once

#include <fmt/core.h>

#include "holdall/base/error.h"

namespace holdall::detail {

template <class E = ValueError, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format,
                                                 const Args&... args) {
  throw E(fmt::format(format, args...));
}

}  // namespace holdall::detail
