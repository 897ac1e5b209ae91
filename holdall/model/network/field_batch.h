// Internal: the rows of a batch's fields. Examples that have the same id share one row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace holdall::detail {

/// Which of its field's rows each example has.
struct Slots {
  std::uint32_t* data = nullptr;
  /// From one field to the next.
  std::size_t stride = 0;

  std::uint32_t* of_field(std::size_t field) const { return data + field * stride; }
};

struct FieldBatch {
  std::size_t examples = 0;
  /// How many rows each field has.
  std::span<const std::int32_t> sizes;
  Slots slots;
  /// Field by field, as the operator writes them when each feature has its own batch size.
  float* rows = nullptr;
};

}  // namespace holdall::detail
