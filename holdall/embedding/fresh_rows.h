// Internal: the first weights of a row.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/embedding/table.h"

namespace holdall::detail {

/// Uniform in (-bound, bound).
constexpr float first_weight(std::uint64_t bits, float bound) {
  return (static_cast<float>(static_cast<std::int32_t>(bits >> 32) >> 8) + 0.5F) * 0x1p-23F * bound;
}

struct FreshRow {
  std::int64_t key = 0;
  std::int32_t row = 0;
};

/// Gives the shard's parts of these rows no optimizer state, and weights in (-bound, bound) that depend on
/// the key and not on the row.
void start_rows(const HeldShard& shard, Precision precision, std::span<const FreshRow> rows,
                std::uint64_t seed, float bound);

}  // namespace holdall::detail
