#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "holdall/base/error.h"

namespace holdall::config {

/// A setting's value: nothing, a flag, an integer, a real number, text, a list or a table.
class Value {
 public:
  using List = std::vector<Value>;
  using Table = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  Value(bool flag) : data_(flag) {}
  template <std::integral T>
  Value(T integer) : data_(static_cast<std::int64_t>(integer)) {
    if (!std::in_range<std::int64_t>(integer))
      throw ValueError(std::to_string(integer) + " is above 2^63 - 1");
  }
  Value(double real) : data_(real) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(List list) : data_(std::move(list)) {}
  Value(Table table) : data_(std::move(table)) {}

  bool is_none() const { return data_.index() == 0; }

  /// The content if it is a T (bool, int64_t, double, string, List or Table), or else null.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&data_);
  }

  /// The value as it is written in TOML. Nothing is written `{}`, as TOML has no null.
  std::string to_toml() const;

  bool operator==(const Value& other) const;

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Table> data_;
};

/// Values by dotted key.
using Values = Value::Table;

}  // namespace holdall::config
