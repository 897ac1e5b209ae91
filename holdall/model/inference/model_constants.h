// Internal: what a model's first run chooses from its data, and all later ones keep.
#pragma once

#include <vector>

#include "holdall/model/network/form.h"
#include "holdall/model/objective/objective.h"

namespace holdall::detail {

struct ModelConstants {
  /// By label. A recommender has one, which it does not use.
  std::vector<OutputScale> outputs;
  NetworkForm form;
};

}  // namespace holdall::detail
