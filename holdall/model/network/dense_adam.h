// Internal: the optimizer of the dense layers.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "holdall/base/memory.h"
#include "holdall/model/network/layers.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// A gradient that is the sum of several parts, in their order.
struct GradientParts {
  /// Adds up some values, from `first` on.
  void sum(std::size_t first, std::span<float> sums) const;

  std::span<const Scratch<float>> parts;
  /// Here all parts but the first are zero.
  std::span<const ParameterRange> in_first;
};

class DenseAdam {
 public:
  explicit DenseAdam(std::size_t parameters)
      : moments{Scratch<float>(parameters), Scratch<float>(parameters)} {}

  void step(std::span<float> parameters, const GradientParts& gradient, const DenseOptions& options);

  /// The first and the second moment of each parameter.
  std::array<Scratch<float>, 2> moments;
  std::int64_t steps = 0;
};

}  // namespace holdall::detail
