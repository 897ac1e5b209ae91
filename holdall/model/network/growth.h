// Internal: giving a network with more features the parameters of an earlier one.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "holdall/model/network/network.h"

namespace holdall::detail {

/// For each of the earlier network's fields and numbers, its place in the later one.
struct FeaturePlaces {
  std::vector<std::size_t> fields;
  std::vector<std::size_t> numbers;
};

/// For parameters, or for one of their optimizer's arrays. What a known layer has for the new features
/// becomes 0, so that the scores stay as they were. A layer that is new as a whole is left alone.
void carry_over(const Network& earlier, std::span<const float> earlier_values, const FeaturePlaces& places,
                const Network& later, std::span<float> later_values);

}  // namespace holdall::detail
