// Internal: vocabularies and bins from the rows that are trained on.
#pragma once

#include "holdall/data/one_offs.h"
#include "holdall/data/training/holdout.h"

namespace holdall::detail {

/// Returns how the values of each column recur, or zeros if the encoder is an earlier model's.
std::vector<Recurrence> fit_tables(const RawStore& raw, const Holdout& holdout, const PrepareOptions& options,
                                   Encoder& encoder, SideFiles& side_files);

}  // namespace holdall::detail
