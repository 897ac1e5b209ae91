// Internal: telling whether the rows' weights are counts.
#pragma once

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// A collective. Whether each row stands for as many equal ones as its weight says, as in a log that is
/// grouped by its features and its label. Whole numbers alone do not show that: weights of importance may be
/// whole too, and to split such a row would put it on both sides of the holdout. So the same features must
/// also come in several rows.
bool are_weights_counts(const StoredInput& input, const Encoder& encoder);

}  // namespace holdall::detail
