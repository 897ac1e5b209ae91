#include "holdall/model/inference/importance.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "holdall/distributed/exchange.h"
#include "holdall/model/inference/forward_pass.h"

namespace holdall::detail {

namespace {

// A column, with what it gives the network.
struct InputColumn {
  std::size_t column = 0;
  std::vector<std::size_t> features;
  /// Places among the quantiles.
  std::vector<std::size_t> numbers;
};

bool is_input(const Schema& schema, std::size_t column) {
  return schema.columns[column].is_feature() || schema.is_key(column);
}

std::vector<InputColumn> input_columns(const InferenceModel& model) {
  const Schema& schema = model.encoder.schema;
  std::vector<InputColumn> columns(schema.columns.size());
  std::size_t features = 0;
  std::size_t numbers = 0;
  for (const Feature& feature : model.encoder.features) {
    const auto add_to = [&](InputColumn& its) {
      its.features.push_back(features);
      if (feature.type == FeatureType::number) its.numbers.push_back(numbers);
    };
    add_to(columns[feature.column]);
    if (const auto join = schema.columns[feature.column].join)
      add_to(columns[schema.joins[*join].key_column]);
    ++features;
    numbers += feature.type == FeatureType::number ? 1 : 0;
  }
  for (std::size_t column = 0; column < columns.size(); ++column) columns[column].column = column;
  std::erase_if(columns, [&](const InputColumn& its) { return !is_input(schema, its.column); });
  return columns;
}

// The examples come in a random order, so to give each the next one's values is to shuffle them.
void rotate_column(ForwardPass& pass, const InputColumn& column, std::size_t rows_on) {
  const std::size_t rows = pass.batch.size();
  for (const std::size_t feature : column.features) {
    std::uint32_t* const slots = pass.distinct.slots().of_field(feature);
    std::rotate(slots, slots + rows_on, slots + rows);
  }
  std::vector<float>& quantiles = pass.batch.quantiles;
  const std::size_t stride = quantiles.size() / rows;
  std::vector<float> values(rows);
  for (const std::size_t number : column.numbers) {
    for (std::size_t row = 0; row < rows; ++row)
      values[row] = quantiles[(row + rows_on) % rows * stride + number];
    for (std::size_t row = 0; row < rows; ++row) quantiles[row * stride + number] = values[row];
  }
}

// Weighted sums over the rows, in one array that the ranks can add up.
class LossSums {
 public:
  LossSums(const Objectives& objectives, std::size_t columns)
      : objectives_(objectives), sums_(kHead + objectives.size() * (1 + kTerms * columns)) {}

  void add_plain(Examples examples, std::span<const float> predictions) {
    plain_.clear();
    for (const Example example : examples) {
      const double weight = example.weight();
      sums_[kRows] += 1;
      sums_[kWeights] += weight;
      sums_[kSquaredWeights] += weight * weight;
      for (std::size_t label = 0; label < objectives_.size(); ++label) {
        plain_.push_back(objectives_[label]->loss_of(predictions[plain_.size()], example.label(label)));
        sums_[kHead + label] += weight * plain_.back();
      }
    }
  }

  // For the same examples.
  void add_shuffled(std::size_t column, Examples examples, std::span<const float> predictions) {
    std::size_t place = 0;
    for (const Example example : examples) {
      for (std::size_t label = 0; label < objectives_.size(); ++label, ++place) {
        const double weight = example.weight();
        const double rise =
            weight * (objectives_[label]->loss_of(predictions[place], example.label(label)) - plain_[place]);
        double* const terms = &sums_[start_of(column, label)];
        terms[kRises] += rise;
        terms[kSquaredRises] += rise * rise;
        terms[kWeightedRises] += rise * weight;
      }
    }
  }

  void join(const distributed::ProcessGroup& group) { group.all_reduce(sums_).wait(); }
  std::int64_t rows() const { return std::llround(sums_[kRows]); }

  ColumnImportance result(std::string name, std::size_t column, std::size_t label) const {
    const double* const terms = &sums_[start_of(column, label)];
    const double mean = terms[kRises] / sums_[kWeights];
    const double spread =
        terms[kSquaredRises] - 2 * mean * terms[kWeightedRises] + mean * mean * sums_[kSquaredWeights];
    const auto loss_with = [&](double rise) {
      return objectives_[label]->mean_loss(std::max(sums_[kHead + label] + rise, 0.0), sums_[kWeights]);
    };
    const double shuffled = loss_with(terms[kRises]);
    return {std::move(name), shuffled - loss_with(0),
            loss_with(terms[kRises] + std::sqrt(std::max(spread, 0.0))) - shuffled};
  }

 private:
  enum Head : std::uint8_t { kRows, kWeights, kSquaredWeights, kHead };
  enum Term : std::uint8_t { kRises, kSquaredRises, kWeightedRises, kTerms };

  std::size_t start_of(std::size_t column, std::size_t label) const {
    return kHead + objectives_.size() + (column * objectives_.size() + label) * kTerms;
  }

  const Objectives& objectives_;
  /// The head, each label's plain loss, and the terms of each column and label.
  std::vector<double> sums_;
  /// The losses of the last examples.
  std::vector<double> plain_;
};

}  // namespace

std::size_t count_input_columns(const Encoder& encoder) {
  std::size_t count = 0;
  for (std::size_t column = 0; column < encoder.schema.columns.size(); ++column)
    count += is_input(encoder.schema, column) ? 1 : 0;
  return count;
}

Importance measure_importance(const InferenceModel& model, const ExampleStore& examples,
                              std::int64_t most_rows, const ProgressHandler& progress) {
  constexpr std::int64_t kShuffledRows = 1 << 18;
  const std::vector<InputColumn> columns = input_columns(model);
  LossSums sums(model.objectives, columns.size());
  ForwardPass pass(model);
  ExampleStream stream(examples, 0, kShuffledRows);
  // A rank that has run out of rows still serves the others' lookups.
  const std::int64_t rows = std::min(all_reduce(model.group, examples.own_size(), distributed::ReduceOp::max),
                                     most_rows / model.group.size());
  const std::int64_t batches = (rows + std::int64_t{kPredictionBatch} - 1) / std::int64_t{kPredictionBatch};
  for (std::int64_t batch = 0; batch < batches; ++batch) {
    const Examples some = stream.next((rows + batches - 1) / batches);
    sums.add_plain(some, pass.predict(some));
    if (some.empty()) continue;
    for (std::size_t column = 0; column < columns.size(); ++column) {
      rotate_column(pass, columns[column], 1);
      sums.add_shuffled(column, some, pass.predict_again());
      rotate_column(pass, columns[column], some.size() - 1);
      if (progress)
        progress({"shuffling the columns", static_cast<double>(batch) / static_cast<double>(batches),
                  sums.rows()});
    }
  }
  sums.join(model.group);
  Importance importance{.rows = sums.rows()};
  for (std::size_t label = 0; label < model.labels(); ++label) {
    std::vector<ColumnImportance>& its = importance.by_label.emplace_back();
    for (std::size_t column = 0; column < columns.size(); ++column)
      its.push_back(sums.result(model.encoder.schema.columns[columns[column].column].name, column, label));
    std::ranges::stable_sort(its, std::greater(), &ColumnImportance::rise);
  }
  return importance;
}

}  // namespace holdall::detail
