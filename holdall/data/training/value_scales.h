// Internal: what libFM's and libFFM's values are divided by.
#pragma once

#include "holdall/data/training/holdout.h"

namespace holdall::detail {

/// A collective, once the vocabularies are known. A value is a factor on an embedding, and a raw income of
/// 50,000 would swamp everything else. So each id's are divided by their geometric mean, which one outlier
/// hardly moves, if that is over 1. Where sparse rows are not normalised, it is the largest. Rows that have
/// been trained keep their divisors.
void fit_value_divisors(const StoredInput& input, const Holdout& holdout, bool has_factors, Encoder& encoder);

}  // namespace holdall::detail
