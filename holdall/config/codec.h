// How each C++ type is checked, converted to and from a Value, parsed from text and written as code.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/enum_names.h"
#include "holdall/config/value.h"

namespace holdall::detail {

bool decode_flag(const config::Value& value);
std::int64_t decode_integer(const config::Value& value, std::int64_t lowest, std::int64_t highest);
double decode_real(const config::Value& value, double largest);
const std::string& decode_text(const config::Value& value);
std::size_t decode_choice(const config::Value& value, std::span<const std::string_view> names);
const config::Value::List& decode_list(const config::Value& value);

config::Value parse_flag(std::string_view text);
config::Value parse_number(std::string_view text);
config::Value parse_list(std::string_view text, config::Value (*parse_item)(std::string_view));
config::Value parse_table(std::string_view text);

/// The double with the shortest digits that give `value`, so that 0.01f shows as 0.01.
double shortest_double(float value);
std::string choice_type(std::span<const std::string_view> names);
std::string cpp_string(std::string_view text);
std::string cpp_braces(std::span<const std::string> items);

}  // namespace holdall::detail

namespace holdall::config {

/// Specialise this to use a type of your own as a field.
template <class T>
struct Codec;

template <>
struct Codec<bool> {
  static std::string type() { return "bool"; }
  static Value encode(bool flag) { return flag; }
  static bool decode(const Value& value) { return detail::decode_flag(value); }
  static Value parse(std::string_view text) { return detail::parse_flag(text); }
  static std::string code(bool flag) { return encode(flag).to_toml(); }
};

template <std::integral T>
struct Codec<T> {
  static std::string type() { return "int"; }
  static Value encode(T integer) { return integer; }
  static T decode(const Value& value) {
    constexpr auto kHighest =
        sizeof(T) == 8 ? INT64_MAX : static_cast<std::int64_t>(std::numeric_limits<T>::max());
    return static_cast<T>(detail::decode_integer(value, std::numeric_limits<T>::min(), kHighest));
  }
  static Value parse(std::string_view text) { return detail::parse_number(text); }
  static std::string code(T integer) { return std::to_string(integer); }
};

template <std::floating_point T>
struct Codec<T> {
  static std::string type() { return "float"; }
  static Value encode(T real) {
    return std::same_as<T, float> ? detail::shortest_double(static_cast<float>(real))
                                  : static_cast<double>(real);
  }
  static T decode(const Value& value) {
    return static_cast<T>(detail::decode_real(value, std::numeric_limits<T>::max()));
  }
  static Value parse(std::string_view text) { return detail::parse_number(text); }
  static std::string code(T real) { return encode(real).to_toml() + (std::same_as<T, float> ? "F" : ""); }
};

template <>
struct Codec<std::string> {
  static std::string type() { return "string"; }
  static Value encode(const std::string& text) { return text; }
  static std::string decode(const Value& value) { return detail::decode_text(value); }
  static Value parse(std::string_view text) { return std::string(text); }
  static std::string code(const std::string& text) { return detail::cpp_string(text); }
};

/// Converts to any named enum. Generated code uses it, so it need not know the enum's C++ name.
struct Choice {
  std::string_view name;

  template <NamedEnum E>
  operator E() const {
    return static_cast<E>(detail::decode_choice(std::string(name), enum_names(E{})));
  }
};

template <NamedEnum T>
struct Codec<T> {
  static std::string type() { return detail::choice_type(enum_names(T{})); }
  static Value encode(T choice) { return std::string(name_of(choice)); }
  static T decode(const Value& value) {
    return static_cast<T>(detail::decode_choice(value, enum_names(T{})));
  }
  static Value parse(std::string_view text) { return std::string(text); }
  static std::string code(T choice) {
    return "holdall::config::Choice{" + detail::cpp_string(name_of(choice)) + "}";
  }
};

template <class T>
struct Codec<std::optional<T>> {
  static std::string type() { return "optional " + Codec<T>::type(); }
  static Value encode(const std::optional<T>& item) { return item ? Codec<T>::encode(*item) : Value(); }
  static std::optional<T> decode(const Value& value) {
    const auto* table = value.get_if<Value::Table>();
    if (value.is_none() || (table != nullptr && table->empty())) return std::nullopt;
    return Codec<T>::decode(value);
  }
  static Value parse(std::string_view text) { return text.empty() ? Value() : Codec<T>::parse(text); }
  static std::string code(const std::optional<T>& item) {
    return item ? Codec<T>::code(*item) : "std::nullopt";
  }
};

template <class T>
struct Codec<std::vector<T>> {
  static std::string type() { return "list of " + Codec<T>::type(); }
  static Value encode(const std::vector<T>& items) {
    Value::List list;
    for (const T& item : items) list.push_back(Codec<T>::encode(item));
    return list;
  }
  static std::vector<T> decode(const Value& value) {
    std::vector<T> items;
    for (const Value& item : detail::decode_list(value)) {
      try {
        items.push_back(Codec<T>::decode(item));
      } catch (const ValueError& error) {
        throw ValueError("item " + std::to_string(items.size() + 1) + ": " + error.what());
      }
    }
    return items;
  }
  static Value parse(std::string_view text) { return detail::parse_list(text, &Codec<T>::parse); }
  static std::string code(const std::vector<T>& items) {
    std::vector<std::string> parts;
    parts.reserve(items.size());
    for (const T& item : items) parts.push_back(Codec<T>::code(item));
    return detail::cpp_braces(parts);
  }
};

}  // namespace holdall::config
