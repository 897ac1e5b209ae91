// Internal: the first weights of a row.
#pragma once

#include <cstdint>

#include "holdall/embedding/table.h"

namespace holdall::detail {

/// Uniform in (-bound, bound).
constexpr float first_weight(std::uint64_t bits, float bound) {
  return (static_cast<float>(static_cast<std::int32_t>(bits >> 32) >> 8) + 0.5F) * 0x1p-23F * bound;
}

/// Gives the shard's part of a row, if it has one, no optimizer state and weights in (-bound, bound). They
/// depend on the id's key and not on its row.
void start_row(const HeldShard& shard, Precision precision, std::int64_t row, std::uint64_t seed,
               std::uint64_t key, float bound);

}  // namespace holdall::detail
