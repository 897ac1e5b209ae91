#include "holdall/data/training/leaks.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "holdall/base/text.h"
#include "holdall/data/training/training_rows.h"

namespace holdall::detail {
namespace {

struct WeightedLabel {
  double label = 0;
  double weight = 1;
};

// The share of the labels' variance that goes when each is predicted by the other rows with its value.
double explained_share(std::span<const std::uint32_t> values, std::span<const WeightedLabel> rows) {
  struct Sums {
    double labels = 0;
    double weights = 0;
    int rows = 0;
  };
  std::unordered_map<std::uint32_t, Sums> groups;
  Sums all;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (Sums* sums : {&groups[values[row]], &all})
      *sums = {sums->labels + rows[row].weight * rows[row].label, sums->weights + rows[row].weight,
               sums->rows + 1};
  }
  const double mean = all.labels / all.weights;
  double errors = 0;
  double spread = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const auto [label, weight] = rows[row];
    const Sums& group = groups[values[row]];
    const double error =
        label - (group.rows == 1 ? mean : (group.labels - weight * label) / (group.weights - weight));
    errors += weight * error * error;
    spread += weight * (label - mean) * (label - mean);
  }
  return spread > 0 ? 1 - errors / spread : 0;
}

// Its row, or for a list or a vector whether it has any.
std::uint32_t value_in(const FeatureValues& values, const TableCoding& table, std::size_t row) {
  const std::uint32_t code = values.codes[row];
  if (table.kind == TableKind::bins) return table.bins.code(values.numbers[code]).row;
  if (values.starts.empty()) return values.rows[code];
  const std::uint32_t first = values.starts[code];
  const std::uint32_t items = values.starts[code + 1] - first;
  return items == 1 ? 2 + values.rows[first] : std::min(items, 1U);
}

}  // namespace

LeakSample::LeakSample(const Encoder& encoder, const LabelCensus& census, std::int64_t rows)
    : encoder_(encoder), label_(census.index()) {
  const double each = std::clamp(2e6 / static_cast<double>(encoder.features.size()), 500.0, 4096.0);
  const Label& label = encoder.schema.label_at(label_);
  shares_.fill(2 * each / static_cast<double>(rows));
  if (label.task != Task::classification) return;
  shares_ = {each / static_cast<double>(census.rows_with(label.negative) + 1),
             each / static_cast<double>(census.rows_with(label.positive) + 1)};
}

void LeakSample::add(const FeatureBlock& block, std::int64_t first_row) {
  std::vector<std::uint32_t> words;
  for (std::size_t row = 0; row < block.rows(); ++row) {
    const auto label = static_cast<float>(encoder_.target(block.labels_at(label_)[row], label_));
    if (!is_sampled(first_row + static_cast<std::int64_t>(row), shares_.at(label == 0 ? 0 : 1))) continue;
    words.push_back(std::bit_cast<std::uint32_t>(label));
    for (std::size_t index = 0; index < block.features.size(); ++index)
      words.push_back(value_in(block.features[index], encoder_.tables[encoder_.features[index].table], row));
  }
  const std::scoped_lock lock(mutex_);
  words_.insert(words_.end(), words.begin(), words.end());
}

std::vector<LeakSample::Leak> LeakSample::find(const Ranks& ranks) {
  constexpr std::size_t kFewestRows = 100;
  constexpr double kFewestOfALabel = 10;
  constexpr double kGivenAway = 0.9;
  const std::vector<std::uint32_t> words = ranks.gather("share_leak_sample()", std::move(words_));
  const std::size_t width = 1 + encoder_.features.size();
  std::vector<WeightedLabel> rows(words.size() / width);
  for (std::size_t row = 0; row < rows.size(); ++row)
    rows[row].label = std::bit_cast<float>(words[row * width]);
  if (rows.size() < kFewestRows) return {};
  const bool is_classifier = encoder_.schema.label_at(label_).task == Task::classification;
  if (is_classifier) {
    const auto positives = static_cast<double>(std::ranges::count(rows, 1, &WeightedLabel::label));
    const double negatives = static_cast<double>(rows.size()) - positives;
    if (std::min(positives, negatives) < kFewestOfALabel) return {};
    for (WeightedLabel& row : rows) row.weight = 1 / (row.label == 1 ? positives : negatives);
  }

  std::vector<double> shares(encoder_.features.size());
  parallel_for(std::ssize(shares), [&](std::size_t index) {
    std::vector<std::uint32_t> values(rows.size());
    for (std::size_t row = 0; row < rows.size(); ++row) values[row] = words[row * width + 1 + index];
    shares[index] = explained_share(values, rows);
  });
  std::vector<double> by_column(encoder_.schema.columns.size());
  for (std::size_t index = 0; index < shares.size(); ++index) {
    double& best = by_column[encoder_.features[index].column];
    best = std::max(best, shares[index]);
  }
  std::vector<Leak> found;
  for (std::size_t column = 0; column < by_column.size(); ++column) {
    if (by_column[column] < kGivenAway) continue;
    found.push_back(
        {column, fmt::format("column {} alone explains {:.0f}% of {}{}; if it is known only after "
                             "the outcome, leave it out with --ignore",
                             quote(encoder_.schema.columns[column].name), 100 * by_column[column],
                             encoder_.schema.more_labels.empty()
                                 ? "the label's variance"
                                 : "the variance of " + quote(encoder_.schema.label_text(label_)),
                             is_classifier ? ", with both labels weighted equally" : "")});
  }
  return found;
}

}  // namespace holdall::detail
