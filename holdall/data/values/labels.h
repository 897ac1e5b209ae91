// Internal: a row's label and weight.
#pragma once

#include "holdall/data/values/style.h"

namespace holdall::detail {

/// These throw ValueError, whose text ends a sentence about the value. Under a rule, a label is 1 or 0.
double label_of(Value value, const Label& label, const Style& style);
double weight_of(Value value, const Style& style);

}  // namespace holdall::detail
