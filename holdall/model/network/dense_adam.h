// Internal: the optimizer of the dense layers.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "holdall/base/memory.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// Adds up some values of each part, from `first` on, in the parts' order.
void sum_parts(std::span<const Scratch<float>> parts, std::size_t first, std::span<float> sums);

class DenseAdam {
 public:
  explicit DenseAdam(std::size_t parameters)
      : moments{Scratch<float>(parameters), Scratch<float>(parameters)} {}

  /// The gradient is the sum of `parts`, in their order.
  void step(std::span<float> parameters, std::span<const Scratch<float>> parts, const DenseOptions& options);

  /// The first and the second moment of each parameter.
  std::array<Scratch<float>, 2> moments;
  std::int64_t steps = 0;
};

}  // namespace holdall::detail
