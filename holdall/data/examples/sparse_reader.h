// Internal: libFM's and libFFM's cells as a model's features.
#pragma once

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// Fills `result.features`, with the ids' texts. The cells may be a file's lines, or the fields of a request.
void read_sparse(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                 RowFaults& faults, FeatureBlock& result);

}  // namespace holdall::detail
