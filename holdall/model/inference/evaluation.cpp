#include "holdall/model/inference/evaluation.h"

#include <bit>
#include <cmath>

#include "holdall/data/examples/for_each_example.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/objective/calibration.h"
#include "holdall/model/objective/scorer.h"

namespace holdall::detail {
namespace {

class UsedRows {
 public:
  explicit UsedRows(const Encoder& encoder) : features_(encoder.features) {
    for (const TableCoding& table : encoder.tables) bits_.emplace_back(table.rows() / 64 + 1);
  }

  // The examples after the first `count` are padding.
  void add(const ExampleBatch& batch, std::size_t count) {
    for (std::size_t feature = 0; feature < features_.size(); ++feature) {
      std::uint64_t* bits = bits_[features_[feature].table].data();
      const std::int32_t end = batch.offsets[feature * batch.size() + count];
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

}  // namespace

float mean_label(const distributed::ProcessGroup& group, const ExampleStore& examples) {
  double sum = 0;
  double weight = 0;
  for_each_example(examples, [&](Example example) {
    sum += static_cast<double>(example.weight()) * example.label();
    weight += example.weight();
  });
  sum = combined(group, sum);
  return static_cast<float>(sum / combined(group, weight));
}

Metrics evaluate_constant(const InferenceModel& model, const Stores& stores, float prediction) {
  const std::unique_ptr<Scorer> scorer = model.objective->scorer();
  for (const ExampleStore* examples : stores)
    for_each_example(*examples,
                     [&](Example example) { scorer->add(prediction, example.label(), example.weight()); });
  scorer->join(model.group);
  return scorer->finish();
}

Evaluation evaluate(const InferenceModel& model, const Stores& stores) {
  const Objective& objective = *model.objective;
  const std::unique_ptr<Scorer> scorer = objective.scorer();
  Calibration calibration;
  UsedRows used(model.encoder);
  ForwardPass pass(model);
  for (const ExampleStore* examples : stores) {
    ExampleStream stream(*examples);
    // A rank that has run out of rows still serves the others' lookups.
    const std::size_t most_rows = combined(model.group, examples->own_size(), distributed::ReduceOp::max);
    for (std::size_t done = 0; done < most_rows; done += kPredictionBatch) {
      const std::span<const float> predictions = pass.predict(stream.next(kPredictionBatch));
      const ExampleBatch& batch = pass.batch;
      used.add(batch, predictions.size());
      for (std::size_t i = 0; i < predictions.size(); ++i) {
        scorer->add(predictions[i], batch.labels[i], batch.weights[i]);
        calibration.add(objective.score_of(predictions[i]), predictions[i], batch.labels[i],
                        batch.weights[i]);
      }
    }
  }
  scorer->join(model.group);
  calibration.join(model.group);
  used.join(model.group);
  return {scorer->finish(), {calibration.finish(), used.counts()}};
}

}  // namespace holdall::detail
