#include "holdall/data/vocabulary/number_bins.h"

#include <algorithm>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <cmath>
#include <utility>

namespace holdall::detail {

namespace {

// Gives one value to the sorted numbers that differ only as a float32 differs from the number that it was
// made from. Where all lie that close together, the differences mean something.
void merge_rounded(std::vector<double>& sample) {
  const double widest = 2e-4 * (sample.back() / 2 - sample.front() / 2);
  for (std::size_t i = 1; i < sample.size(); ++i) {
    const double gap = sample[i] - sample[i - 1];
    if (gap != std::floor(gap) && gap <= std::min(widest, 1e-6 * std::abs(sample[i])))
      sample[i] = sample[i - 1];
  }
}

}  // namespace

NumberBins::NumberBins(std::vector<double> edges, std::vector<double> cuts)
    : edges_(std::move(edges)), cuts_(std::move(cuts)) {}

NumberBins NumberBins::from_sample(std::vector<double> sample, int max_bins, bool cuts_between_values,
                                   std::vector<std::int64_t>& row_counts) {
  row_counts = {
      static_cast<std::int64_t>(std::erase_if(sample, [](double value) { return std::isnan(value); }))};
  if (sample.empty()) return NumberBins();
  boost::sort::pdqsort_branchless(sample.begin(), sample.end());
  if (cuts_between_values) merge_rounded(sample);
  std::vector<double> edges;
  std::vector<double> cuts;
  for (auto start = sample.begin(); start != sample.end();) {
    // What a very common value leaves over is shared among the remaining bins.
    constexpr std::ptrdiff_t kFewestPerBin = 25;
    const std::ptrdiff_t left = sample.end() - start;
    const std::ptrdiff_t bins_left = max_bins - std::ssize(edges);
    const std::ptrdiff_t size = std::min(left, std::max(kFewestPerBin, (left + bins_left - 1) / bins_left));
    auto [common, end] = std::equal_range(start, sample.end(), start[size - 1]);
    // Such a value also gets a bin of its own, and does not swallow the few before it.
    if (common != start && end - common >= size && bins_left > 1) end = common;
    edges.push_back(*start);
    // Halfway between two neighbouring doubles is one of them, and it must be the upper.
    if (cuts_between_values)
      cuts.push_back(start == sample.begin()
                         ? *start
                         : std::max(start[-1] / 2 + *start / 2, std::nextafter(start[-1], *start)));
    row_counts.push_back(end - start);
    start = end;
  }
  edges.push_back(sample.back());
  return NumberBins(std::move(edges), std::move(cuts));
}

NumberBins::Coded NumberBins::code(double value) const {
  if (std::isnan(value) || edges_.size() < 2) return {};
  // A binary search without branches, which random values would mispredict.
  const std::size_t bins = edges_.size() - 1;
  const double* const starts = cuts_.empty() ? edges_.data() : cuts_.data();
  std::size_t bin = 0;
  for (std::size_t span = bins; span > 1; span -= span / 2)
    bin += starts[bin + span / 2] <= value ? span / 2 : 0;
  // Halves, because the difference of two doubles can overflow.
  const double width = edges_[bin + 1] / 2 - edges_[bin] / 2;
  const double within = width > 0 ? std::clamp((value / 2 - edges_[bin] / 2) / width, 0.0, 1.0) : 0.5;
  return {static_cast<std::uint32_t>(bin + 1),
          static_cast<float>(2 * (static_cast<double>(bin) + within) / static_cast<double>(bins) - 1)};
}

}  // namespace holdall::detail
