// Internal: how much a recommender's side files say about the users and items of its log.
#pragma once

#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// By feature, for how many of them a side column has a value that the model knows. It is empty for other
/// models.
std::vector<std::int64_t> side_coverage(const Encoder& encoder);

/// Logs a warning for each column that says far less than it did `before` its file was replaced.
void warn_of_lost_coverage(const Encoder& encoder, std::span<const std::int64_t> before);

}  // namespace holdall::detail
