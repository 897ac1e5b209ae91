// Internal: which spellings of a column's values mean the same, by what training has seen.
#pragma once

#include "holdall/data/infer/kinds.h"

namespace holdall::detail {

/// All but what is about times.
Normalisation normalisation_for(const ColumnEvidence& evidence);
void add_time_normalisation(Normalisation& normalisation, TimeFormat format, const ValueSurvey& survey);

}  // namespace holdall::detail
