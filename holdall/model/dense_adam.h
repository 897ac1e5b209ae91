// Internal: the optimizer of the dense layers.
#pragma once

#include <cstdint>
#include <span>

#include "holdall/base/memory.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

class DenseAdam {
 public:
  explicit DenseAdam(std::size_t parameters) : first_(parameters), second_(parameters) {}

  /// The gradient is the sum of `parts`, in their order.
  void step(std::span<float> parameters, std::span<const Scratch<float>> parts, const DenseOptions& options);

 private:
  Scratch<float> first_;
  Scratch<float> second_;
  std::int64_t steps_ = 0;
};

}  // namespace holdall::detail
