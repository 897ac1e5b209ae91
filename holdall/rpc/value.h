// What calls carry: data, and never code.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "holdall/distributed/array.h"
#include "holdall/rpc/rref.h"

namespace holdall::rpc {

struct Entry;

using List = std::vector<Value>;
/// In the order of insertion.
using Dict = std::vector<Entry>;

struct Tuple {
  List items;
};

struct Bytes {
  std::string data;
};

/// A call copies the values before it returns. An array that was received owns its memory.
struct Array : distributed::ArrayView {
  using ArrayView::ArrayView;

  /// A flat array that owns `values`, as a function's result must.
  template <class T>
  static Array adopt(std::vector<T> values) {
    const auto kept = std::make_shared<std::vector<T>>(std::move(values));
    Array array(*kept);
    array.owner = kept;
    return array;
  }

  /// Throws ValueError for another type.
  template <class T>
  std::span<T> values() const {
    check_type(distributed::data_type_of<std::remove_const_t<T>>());
    return {static_cast<T*>(data), count()};
  }
  void check_type(distributed::DataType expected) const;

  /// Python receives it as a PyTorch tensor, and otherwise as a NumPy array.
  bool is_tensor = false;
};

/// One of PyTorch's sparse tensors, as the arrays that it consists of.
struct SparseTensor {
  /// "coo", "csr", "csc", "bsr" or "bsc".
  std::string layout;
  std::vector<std::int64_t> shape;
  /// For "coo", the indices and the values. Otherwise the compressed indices, the plain ones and the values.
  std::vector<Array> parts;
  bool is_coalesced = false;
};

/// Something that an RRef can stand for, though it is not data.
class Object {
 public:
  virtual ~Object() = default;

  /// What `to_here` gives. The default throws ValueError.
  virtual Value to_data() const;
};

class Value {
 public:
  /// Integers are unsigned only above the range of int64.
  using Variant =
      std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::complex<double>,
                   std::string, Bytes, List, Tuple, Dict, Array, RRef, std::shared_ptr<Object>, SparseTensor>;

  /// None.
  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  template <std::integral T>
  Value(T number);
  template <std::floating_point T>
  Value(T number);
  Value(std::complex<double> number);
  /// Text is UTF-8.
  Value(std::string text);
  Value(const char* text);
  Value(Bytes bytes);
  Value(List items);
  Value(Tuple items);
  Value(Dict entries);
  Value(Array array);
  Value(SparseTensor tensor);
  Value(RRef reference);
  template <std::derived_from<Object> T>
  Value(std::shared_ptr<T> object);

  bool is_none() const { return variant_.index() == 0; }
  template <class T>
  bool is() const {
    return std::holds_alternative<T>(variant_);
  }

  /// A number as any type that holds it, or a reference to anything else. A tuple also passes for a list.
  /// Throws ValueError if it is something else.
  template <class T>
  decltype(auto) as() const {
    if constexpr (std::same_as<T, Value>) {
      return *this;
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(as_double());
    } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      if (is<std::uint64_t>() && std::in_range<T>(held<std::uint64_t>()))
        return static_cast<T>(held<std::uint64_t>());
      if (is<std::uint64_t>() || !std::in_range<T>(held<std::int64_t>())) fail_range();
      return static_cast<T>(held<std::int64_t>());
    } else if constexpr (std::same_as<T, List>) {
      return is<Tuple>() ? held<Tuple>().items : held<List>();
    } else {
      return held<T>();
    }
  }

  /// The value under a text key of a dict. Throws ValueError if there is none.
  const Value& at(std::string_view key) const;
  const Variant& variant() const { return variant_; }

 private:
  template <class T, std::size_t index = 0>
  const T& held() const {
    if constexpr (std::same_as<T, std::variant_alternative_t<index, Variant>>) {
      if (variant_.index() != index) fail_kind(index);
      return *std::get_if<index>(&variant_);
    } else {
      return held<T, index + 1>();
    }
  }
  double as_double() const;
  [[noreturn]] void fail_kind(std::size_t expected) const;
  [[noreturn]] static void fail_range();

  Variant variant_;
};

struct Entry {
  Value key;
  Value value;
};

// Clang needs Entry for these.
template <std::integral T>
Value::Value(T number) {
  if constexpr (std::same_as<T, bool>) {
    variant_.emplace<bool>(number);
  } else if (std::in_range<std::int64_t>(+number)) {
    variant_.emplace<std::int64_t>(number);
  } else {
    variant_.emplace<std::uint64_t>(number);
  }
}

template <std::floating_point T>
Value::Value(T number) : variant_(static_cast<double>(number)) {}

template <std::derived_from<Object> T>
Value::Value(std::shared_ptr<T> object) : variant_(std::shared_ptr<Object>(std::move(object))) {}

}  // namespace holdall::rpc
