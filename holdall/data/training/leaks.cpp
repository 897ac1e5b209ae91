#include "holdall/data/training/leaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kLeakSample = 8192;
constexpr std::size_t kFewestLeakRows = 100;
constexpr double kGivenAway = 0.9;

// The share of the labels' variance that goes when each is predicted by the other rows with its value.
double explained_share(std::span<const std::int32_t> values, std::span<const float> labels) {
  std::unordered_map<std::int32_t, std::pair<double, int>> groups;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    auto& [sum, count] = groups[values[row]];
    sum += labels[row];
    ++count;
  }
  const double mean = std::accumulate(labels.begin(), labels.end(), 0.0) / static_cast<double>(labels.size());
  double errors = 0;
  double spread = 0;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const auto [sum, count] = groups[values[row]];
    const double error = labels[row] - (count == 1 ? mean : (sum - labels[row]) / (count - 1));
    errors += error * error;
    spread += (labels[row] - mean) * (labels[row] - mean);
  }
  return spread > 0 ? 1 - errors / spread : 0;
}

}  // namespace

std::vector<std::string> leak_warnings(const Encoder& encoder, const ExampleStore& examples) {
  ExampleStream stream(examples, 0, kLeakSample);
  ExampleBatch batch;
  batch.assemble(stream.next(kLeakSample), encoder.features);
  std::vector<std::string> warnings;
  for (std::size_t index = 0; index < encoder.features.size() && batch.size() >= kFewestLeakRows; ++index) {
    const Feature& feature = encoder.features[index];
    if (feature.type == FeatureType::bag ||
        (index > 0 && encoder.features[index - 1].column == feature.column))
      continue;
    const double share = explained_share(
        std::span(batch.indices).subspan(batch.offsets[index * batch.size()], batch.size()), batch.labels);
    if (share < kGivenAway) continue;
    warnings.push_back(
        fmt::format("column {} alone explains {:.0f}% of the label's variance; if it is known only after the "
                    "outcome, leave it out with --ignore",
                    quote(encoder.schema.columns[feature.column].name), 100 * share));
  }
  return warnings;
}

}  // namespace holdall::detail
