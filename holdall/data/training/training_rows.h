// Internal: the stored rows of an input as features, pass after pass.
#pragma once

#include "holdall/base/random.h"
#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// Quantiles come from a sample of at most this many rows.
inline constexpr double kQuantileRows = 100'000;

inline bool is_sampled(std::int64_t row, double share) { return unit_interval(random_bits(0, row)) < share; }

/// A collective. With `read.skip_bad_lines` it removes the rows that the encoder cannot read, so that the
/// others are numbered as in a clean file, and warns of all that are skipped.
void drop_bad_rows(StoredInput& input, const Encoder& encoder, const ReadOptions& read);

}  // namespace holdall::detail
