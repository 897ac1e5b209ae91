#include "holdall/model/network/dense_adam.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "holdall/base/parallel.h"
#include "holdall/model/network/dense_kernels.h"

namespace holdall::detail {

void GradientParts::sum(std::size_t first, std::span<float> sums) const {
  if (parts.empty()) return std::fill(sums.begin(), sums.end(), 0.0F);
  std::copy_n(&parts.front()[first], sums.size(), sums.begin());
  const auto holds_all = [&](ParameterRange range) {
    return range.begin <= first && first + sums.size() <= range.end;
  };
  if (std::ranges::any_of(in_first, holds_all)) return;
  for (const Scratch<float>& part : parts.subspan(1))
    copy({&part[first], 1, sums.size()}, {sums.data(), 1, sums.size()}, Write::add);
}

void DenseAdam::step(std::span<float> parameters, const GradientParts& gradient,
                     const DenseOptions& options) {
  constexpr std::int64_t kBlock = 2048;
  const auto time = static_cast<double>(++steps);
  const AdamStep step{
      .rate = static_cast<float>(options.learning_rate / (1 - std::pow(AdamStep::kBeta1, time))),
      .correction = static_cast<float>(1 / (1 - std::pow(AdamStep::kBeta2, time))),
      .keep = 1 - options.learning_rate * options.weight_decay};
  parallel_ranges(std::ssize(parameters), kBlock, [&](std::int64_t begin, std::int64_t end) {
    std::array<float, kBlock> memory;
    const std::span sums = std::span(memory).first(end - begin);
    gradient.sum(begin, sums);
    apply_adam(step, sums, &moments[0][begin], &moments[1][begin], &parameters[begin]);
  });
}

}  // namespace holdall::detail
