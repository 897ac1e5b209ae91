// Internal: Arrow's types as the types of values.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "holdall/data/arrow/abi.h"
#include "holdall/data/schema.h"
#include "holdall/data/values/value.h"

namespace holdall::detail {

struct ArrowType {
  /// An array's value at a position, which may lie in `scratch`. A null is empty text. This is unset for a
  /// type that no value can stand for, such as a struct.
  std::function<Value(const ArrowArray& array, std::int64_t position, std::string& scratch)> read;
  /// About how many bytes the values from `begin` to `end` take.
  std::function<std::int64_t(const ArrowArray& array, std::int64_t begin, std::int64_t end)> bytes =
      [](const ArrowArray&, std::int64_t begin, std::int64_t end) { return 8 * (end - begin); };
  /// The kind that a column of this type has, whatever its values are.
  std::optional<ColumnKind> declared;
};

ArrowType arrow_type(const ArrowSchema& schema);

}  // namespace holdall::detail
