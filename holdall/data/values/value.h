// Internal: one value of any input, with the type that the input gives it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace holdall::detail {

/// Models keep their held-back rows with these numbers, so a new type goes at the end.
enum class ValueType : std::uint8_t {
  /// A cell or a string. Only text is parsed, and only text needs a guess. Empty text is a missing value.
  text,
  /// Text that is an id whatever it looks like, such as bytes in hexadecimal.
  name,
  /// A number's own digits, with a decimal point, so that none is lost: from JSON, decimals and long
  /// integers.
  numeral,
  int64,
  float64,
  float32,
  /// One byte, 0 or 1.
  flag,
  /// These three are an `Instant`.
  date,
  local_time,
  utc_time,
  /// Seconds, as a double.
  duration,
  /// 16 bytes.
  uuid,
  /// Values back to back, as `append_item` writes them.
  list,
  /// The cells of a libFM or libFFM line, as `append_sparse_cell` writes them.
  sparse,
  /// The row has no such field.
  absent,
  /// The name of a type that no column can hold.
  unreadable
};

struct Instant {
  /// Whether it lies in the years 0 to 9999.
  bool has_calendar_year() const { return seconds >= -62'167'219'200 && seconds < 253'402'300'800; }

  /// Since 1970.
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;
};

/// A view.
struct Value {
  static Value text(std::string_view bytes) { return {ValueType::text, bytes}; }
  /// `plain` must outlive the result.
  template <class T>
  static Value of(ValueType type, const T& plain) {
    return {type, {reinterpret_cast<const char*>(&plain), sizeof plain}};
  }

  template <class T>
  T as() const {
    T plain;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the type gives the size
    std::memcpy(&plain, bytes.data(), sizeof plain);
    return plain;
  }
  bool is_empty() const { return bytes.empty() && type != ValueType::list && type != ValueType::sparse; }
  bool is_time() const { return type >= ValueType::date && type <= ValueType::utc_time; }
  bool is_float() const { return type == ValueType::float64 || type == ValueType::float32; }

  ValueType type = ValueType::text;
  std::string_view bytes;
};

/// An item is its type, its length and its bytes. A length of 255 or more follows the byte 255, in four
/// bytes.
inline void append_item(std::string& list, Value item) {
  list += static_cast<char>(item.type);
  const auto size = static_cast<std::uint32_t>(item.bytes.size());
  list += static_cast<char>(size < 255 ? size : 255);
  if (size >= 255) list += Value::of(item.type, size).bytes;
  list += item.bytes;
}

/// Removes the first item from `list`.
inline Value take_item(std::string_view& list) {
  const auto type = static_cast<ValueType>(list[0]);
  std::size_t size = static_cast<unsigned char>(list[1]);
  list.remove_prefix(2);
  if (size == 255) {
    size = Value{type, list}.as<std::uint32_t>();
    list.remove_prefix(sizeof(std::uint32_t));
  }
  const Value item{type, list.substr(0, size)};
  list.remove_prefix(size);
  return item;
}

}  // namespace holdall::detail
