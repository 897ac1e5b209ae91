// Internal: the rows of the tables that describe some users, or some items.
#pragma once

#include <span>
#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

struct EntityFeatures {
  struct Bags {
    /// Among the encoder's.
    std::size_t feature = 0;
    bool is_id = false;
    /// By entity, in the order of the keys.
    std::vector<std::size_t> offsets = {0};
    std::vector<std::int32_t> rows;
    std::vector<float> weights;
  };

  /// An item has its id, unless that is unknown, and its side columns. A user has only side columns, as the
  /// history stands for the id.
  EntityFeatures(const Encoder& encoder, std::size_t column, std::span<const std::uint64_t> keys);

  std::vector<Bags> features;
};

}  // namespace holdall::detail
