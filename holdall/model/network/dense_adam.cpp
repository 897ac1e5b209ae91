#include "holdall/model/network/dense_adam.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "holdall/base/parallel.h"

namespace holdall::detail {

void sum_parts(std::span<const Scratch<float>> parts, std::size_t first, std::span<float> sums) {
  if (parts.empty()) return std::fill(sums.begin(), sums.end(), 0.0F);
  std::copy_n(&parts.front()[first], sums.size(), sums.begin());
  for (const Scratch<float>& part : parts.subspan(1))
    std::transform(sums.begin(), sums.end(), &part[first], sums.begin(), std::plus<>());
}

void DenseAdam::step(std::span<float> parameters, std::span<const Scratch<float>> parts,
                     const DenseOptions& options) {
  constexpr float kBeta1 = 0.9F;
  constexpr float kBeta2 = 0.999F;
  constexpr float kEps = 1e-8F;
  // A dead unit's moments would decay into subnormal numbers, which are very slow on some processors.
  constexpr float kFloor = 1e-30F;
  constexpr std::int64_t kBlock = 4096;
  const auto time = static_cast<double>(++steps);
  const auto rate = static_cast<float>(options.learning_rate / (1 - std::pow(kBeta1, time)));
  const auto correction = static_cast<float>(1 / (1 - std::pow(kBeta2, time)));
  const float keep = 1 - options.learning_rate * options.weight_decay;

  parallel_ranges(
      std::ssize(parameters), kBlock, [&, rate, correction, keep](std::int64_t begin, std::int64_t end) {
        const std::int64_t count = end - begin;
        std::array<float, kBlock> gradient;
        sum_parts(parts, begin, std::span(gradient).first(count));
        float* __restrict first = &moments[0][begin];
        float* __restrict second = &moments[1][begin];
        float* __restrict values = &parameters[begin];
        for (std::int64_t i = 0; i < count; ++i) {
          first[i] = kBeta1 * first[i] + (1 - kBeta1) * gradient[i] + kFloor;
          second[i] = kBeta2 * second[i] + (1 - kBeta2) * gradient[i] * gradient[i] + kFloor;
          values[i] = keep * values[i] - rate * first[i] / (std::sqrt(second[i] * correction) + kEps);
        }
      });
}

}  // namespace holdall::detail
