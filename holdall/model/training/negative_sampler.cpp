#include "holdall/model/training/negative_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/random.h"

namespace holdall::detail {

NegativeSampler::NegativeSampler(std::span<const std::int64_t> counts, std::size_t draws)
    : draws_(std::min(draws, counts.size())) {
  for (const std::int64_t count : counts)
    ends_.push_back(draws_ == counts.size() ? 1 : std::sqrt(static_cast<double>(count) + 1));
  std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  const double scale = ends_.empty() ? 1 : static_cast<double>(draws_) / ends_.back();
  for (double& end : ends_) end *= scale;
}

// One draw comes from each unit of the running sum, which varies less than independent draws would.
void NegativeSampler::draw(std::uint64_t key, std::vector<std::uint32_t>& items,
                           std::vector<float>& log_weights) const {
  RandomStream random(key);
  items.clear();
  log_weights.clear();
  for (std::size_t unit = 0; unit < draws_; ++unit) {
    const double point = static_cast<double>(unit) + random.uniform();
    const std::size_t item = std::upper_bound(ends_.begin(), ends_.end() - 1, point) - ends_.begin();
    if (items.empty() || items.back() != item) {
      items.push_back(static_cast<std::uint32_t>(item));
      log_weights.push_back(0);
    }
    log_weights.back() += static_cast<float>(1 / (ends_[item] - (item == 0 ? 0 : ends_[item - 1])));
  }
  for (float& weight : log_weights) weight = std::log(weight);
}

}  // namespace holdall::detail
