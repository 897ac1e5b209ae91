// Internal: validation rows that are also trained on, as when a day's file repeats an earlier one's rows.
// They would reward a model for learning them by heart.
#pragma once

#include "holdall/data/training/prepare.h"

namespace holdall::detail {

/// A collective. Takes them out of the rows that the runs have held back, and returns their number.
std::int64_t drop_twins(TrainingData& data, const Ranks& ranks, const std::string& temp_dir);

}  // namespace holdall::detail
