#include "holdall/model/objective/calibration.h"

#include <algorithm>
#include <cmath>

namespace holdall::detail {

void Calibration::add(double score, float prediction, float label, float weight) {
  if (std::isnan(score)) return;
  const double place = (std::clamp(score, -kLargestScore, kLargestScore) + kLargestScore) * kBinsPerUnit;
  CalibrationBin& bin = narrow_[static_cast<std::size_t>(place)];
  ++bin.rows;
  bin.weight += weight;
  bin.predicted += static_cast<double>(weight) * prediction;
  bin.observed += static_cast<double>(weight) * label;
}

void Calibration::join(const distributed::ProcessGroup& group) {
  if (group.size() == 1) return;
  std::vector<double> sums;
  for (const CalibrationBin& bin : narrow_)
    sums.insert(sums.end(), {static_cast<double>(bin.rows), bin.weight, bin.predicted, bin.observed});
  group.all_reduce(sums).wait();
  for (std::size_t i = 0; i < narrow_.size(); ++i)
    narrow_[i] = {std::llround(sums[4 * i]), sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
}

std::vector<CalibrationBin> Calibration::finish() const {
  double weight = 0;
  std::int64_t rows = 0;
  for (const CalibrationBin& bin : narrow_) {
    weight += bin.weight;
    rows += bin.rows;
  }
  // A bin of fewer rows would show mostly noise.
  const auto wanted = static_cast<double>(std::clamp<std::int64_t>(rows / 200, 4, 20));
  std::vector<CalibrationBin> joined;
  double before = 0;
  double last_place = -1;
  for (const CalibrationBin& bin : narrow_) {
    if (bin.weight <= 0) continue;
    const double place = std::floor((before + bin.weight / 2) / weight * wanted);
    if (place != last_place) joined.emplace_back();
    last_place = place;
    before += bin.weight;
    CalibrationBin& sum = joined.back();
    sum = {sum.rows + bin.rows, sum.weight + bin.weight, sum.predicted + bin.predicted,
           sum.observed + bin.observed};
  }
  for (CalibrationBin& bin : joined) {
    bin.predicted /= bin.weight;
    bin.observed /= bin.weight;
  }
  return joined;
}

}  // namespace holdall::detail
