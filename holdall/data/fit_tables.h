// Internal: vocabularies and bins from the rows that are trained on.
#pragma once

#include "holdall/data/holdout.h"

namespace holdall::detail {

void fit_tables(const RawStore& raw, const Holdout& holdout, const PrepareOptions& options, Encoder& encoder);

}  // namespace holdall::detail
