#include "holdall/rpc/value.h"

#include <array>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::rpc {

void Array::check_type(distributed::DataType expected) const {
  if (dtype != expected)
    detail::fail("expected an array of {}, not of {}", name_of(expected), name_of(dtype));
}

Value Object::to_data() const { throw ValueError("the value is not data, so it cannot leave its owner"); }

Value::Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(std::complex<double> number) : variant_(number) {}
Value::Value(std::string text) : variant_(std::move(text)) {}
Value::Value(const char* text) : variant_(std::string(text)) {}
Value::Value(Bytes bytes) : variant_(std::move(bytes)) {}
Value::Value(List items) : variant_(std::in_place_type<List>, std::move(items)) {}
Value::Value(Tuple items) : variant_(std::move(items)) {}
Value::Value(Dict entries) : variant_(std::in_place_type<Dict>, std::move(entries)) {}
Value::Value(Array array) : variant_(std::move(array)) {}
Value::Value(SparseTensor tensor) : variant_(std::move(tensor)) {}
Value::Value(RRef reference) : variant_(std::move(reference)) {}

const Value& Value::at(std::string_view key) const {
  for (const Entry& entry : as<Dict>()) {
    if (entry.key.is<std::string>() && entry.key.as<std::string>() == key) return entry.value;
  }
  detail::fail("the dict has no key {}", detail::quote(key));
}

double Value::as_double() const {
  if (is<std::int64_t>()) return static_cast<double>(held<std::int64_t>());
  return is<std::uint64_t>() ? static_cast<double>(held<std::uint64_t>()) : held<double>();
}

void Value::fail_kind(std::size_t expected) const {
  constexpr std::array<std::string_view, std::variant_size_v<Variant>> kNames = {
      "None",     "a bool",    "an integer",     "an integer", "a float", "a complex number",
      "a string", "bytes",     "a list",         "a tuple",    "a dict",  "an array",
      "an RRef",  "an object", "a sparse tensor"};
  detail::fail("expected {}, not {}", kNames.at(expected), kNames.at(variant_.index()));
}

void Value::fail_range() { throw ValueError("the integer is out of range"); }

}  // namespace holdall::rpc
