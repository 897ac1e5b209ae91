#include "holdall/model/inference/evaluation.h"

#include <bit>
#include <cmath>

#include "holdall/data/examples/for_each_example.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/objective/calibration.h"
#include "holdall/model/objective/label_scorer.h"
#include "holdall/model/objective/scorer.h"

namespace holdall::detail {
namespace {

class UsedRows {
 public:
  explicit UsedRows(const Encoder& encoder) : features_(encoder.features) {
    for (const TableCoding& table : encoder.tables) bits_.emplace_back(table.rows() / 64 + 1);
  }

  void add(const ExampleBatch& batch) {
    for (std::size_t feature = 0; feature < features_.size(); ++feature) {
      std::uint64_t* bits = bits_[features_[feature].table].data();
      const std::int32_t end = batch.offsets[(feature + 1) * batch.size()];
      for (std::int32_t i = batch.offsets[feature * batch.size()]; i < end; ++i)
        bits[batch.indices[i] >> 6] |= std::uint64_t{1} << (batch.indices[i] & 63);
    }
  }

  void join(const distributed::ProcessGroup& group) {
    for (std::vector<std::uint64_t>& bits : bits_) group.all_reduce(bits, distributed::ReduceOp::bor).wait();
  }

  std::vector<std::int64_t> counts() const {
    std::vector<std::int64_t> by_table(bits_.size());
    for (std::size_t table = 0; table < bits_.size(); ++table) {
      for (const std::uint64_t word : bits_[table]) by_table[table] += std::popcount(word);
    }
    return by_table;
  }

 private:
  std::span<const Feature> features_;
  std::vector<std::vector<std::uint64_t>> bits_;
};

float mean_label(const distributed::ProcessGroup& group, const Stores& stores, std::size_t label) {
  double sum = 0;
  double weight = 0;
  for (const ExampleStore* examples : stores) {
    for_each_example(*examples, [&](Example example) {
      sum += static_cast<double>(example.weight()) * example.label(label);
      weight += example.weight();
    });
  }
  sum = all_reduce(group, sum);
  return static_cast<float>(sum / all_reduce(group, weight));
}

}  // namespace

Metrics evaluate_constant(const InferenceModel& model, const Stores& stores, MeanOf rows) {
  std::vector<float> predictions;
  for (const auto& objective : model.objectives) {
    // A score of 0 is the training rows' mean. The link keeps a probability off 0 and 1.
    const double score = rows == MeanOf::training_rows
                             ? 0
                             : objective->score_of(mean_label(model.group, stores, predictions.size()));
    predictions.push_back(objective->link(static_cast<float>(score)));
  }
  LabelScorer scorer(model.encoder.schema, model.objectives, false);
  for (const ExampleStore* examples : stores)
    for_each_example(*examples, [&](Example example) { scorer.add(predictions, example); });
  scorer.join(model.group);
  return scorer.finish();
}

Evaluation evaluate(const InferenceModel& model, const Stores& stores, bool has_groups) {
  const std::size_t labels = model.labels();
  const ExampleTail tail{labels - 1, has_groups};
  LabelScorer scorer(model.encoder.schema, model.objectives, has_groups);
  std::vector<Calibration> calibrations(labels);
  UsedRows used(model.encoder);
  ForwardPass pass(model);
  for (const ExampleStore* examples : stores) {
    ExampleStream stream(*examples);
    // A rank that has run out of rows still serves the others' lookups.
    const std::size_t most_rows = all_reduce(model.group, examples->own_size(), distributed::ReduceOp::max);
    for (std::size_t done = 0; done < most_rows; done += kPredictionBatch) {
      const Examples some = stream.next(kPredictionBatch);
      const float* next = pass.predict(some).data();
      used.add(pass.batch);
      for (const Example example : some) {
        scorer.add({next, labels}, example, has_groups ? example.group(tail) : 0);
        for (std::size_t label = 0; label < labels; ++label, ++next)
          calibrations[label].add(model.objectives[label]->score_of(*next), *next, example.label(label),
                                  example.weight());
      }
    }
  }
  scorer.join(model.group);
  used.join(model.group);
  Evaluation result{scorer.finish(), {.used_rows = used.counts()}};
  for (Calibration& calibration : calibrations) {
    calibration.join(model.group);
    result.profile.calibration.push_back(calibration.finish());
  }
  return result;
}

}  // namespace holdall::detail
