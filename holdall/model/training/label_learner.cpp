#include "holdall/model/training/label_learner.h"

#include <fmt/core.h>

#include <algorithm>
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"
#include "holdall/model/inference/importance.h"
#include "holdall/model/training/id_hiding.h"
#include "holdall/model/training/stopwatch.h"
#include "holdall/model/training/trainer.h"

namespace holdall::detail {
namespace {

// A rare label has small gradients, and would have no say in the rows that it shares with common ones. But
// with few cases of it, all that it has to say is noise, which would spoil those rows for the others.
std::vector<float> loss_scales(const InferenceModel& model, std::int64_t rows, double scale) {
  constexpr double kCasesForEachFactor = 700;
  double largest = 0;
  for (const auto& objective : model.objectives) largest = std::max(largest, objective->first_deviation());
  std::vector<float> scales;
  scales.reserve(model.labels());
  for (const auto& objective : model.objectives) {
    const double deviation = objective->first_deviation();
    const double cases = deviation * deviation * static_cast<double>(rows);
    scales.push_back(
        static_cast<float>(scale * std::clamp(cases / kCasesForEachFactor, 1.0, largest / deviation)));
  }
  return scales;
}

class LabelLearner final : public Learner {
 public:
  LabelLearner(const ModelParts& model, const TrainingData& data, std::vector<Rarity> rarity,
               Coordinator& coordinator, const LearnerOptions& options)
      : model_(model.inference),
        time_(model.report.profile.time),
        data_(data),
        coordinator_(coordinator),
        options_(options),
        rarity_(std::move(rarity)),
        hiding_(model_.encoder, model_.tables.tables(), options.hide_ids),
        trainer_(model, rarity_, options, coordinator.dense_layers()) {}

  std::int64_t epoch_rows() const override { return data_.train.size(); }
  // It goes by what the model has gained over a constant, so that one which is only starting gets its time.
  double real_gain(const Metrics& best) override {
    // Without hidden layers an epoch costs little, and the model needs many.
    const double share = has_hidden_layers(model_.options.kind) ? 0.005 : 0.001;
    return std::max(1e-4, share * (constant().loss() / best.loss() - 1));
  }

  void begin_epoch(int epoch, std::int64_t rows_done, float prior) override {
    const int batch_size = options_.batch_size;
    step_options_ = {.loss_scales = loss_scales(model_, epoch_rows(), 1 / (batch_size * data_.mean_weight)),
                     .prior = prior / static_cast<float>(batch_size),
                     .dense = options_.dense};
    ExampleStream examples(data_.train, random_bits(options_.seed, 's', epoch), options_.shuffle_rows);
    examples.skip(rows_done);
    const auto hide_ids = [this, rows_done, key = random_bits(options_.seed, 'x', epoch)](
                              ExampleBatch& batch, std::int64_t before) {
      hiding_.hide_in(batch, random_bits(key, rows_done + before));
    };
    batches_ = std::make_unique<BatchPrefetcher>(std::move(examples), model_.encoder, batch_size,
                                                 coordinator_.share(), hide_ids);
    offer_next();
  }

  std::optional<StepResult> step(Pause wish) override {
    if (!trainer_.has_batch()) {
      batches_.reset();
      return {};
    }
    offer_next();
    step_options_.pause = wish;
    return trainer_.step(step_options_);
  }

  double mean_loss(const StepSums& sums) const override {
    if (model_.labels() > 1) return sums.loss / sums.weight / static_cast<double>(model_.labels());
    return model_.objectives.front()->mean_loss(sums.loss, sums.weight);
  }

  std::optional<Evaluation> validate() override {
    if (data_.held_out.validation_rows() == 0) return {};
    return evaluate(model_, {&data_.held_out.valid, &data_.held_out.earlier}, data_.has_groups);
  }

  std::optional<Evaluation> test() override {
    if (data_.held_out.test.size() == 0) return {};
    return evaluate(model_, {&data_.held_out.test}, data_.has_groups);
  }

  void explain(HeldOutProfile& profile) override {
    const HeldOut& rows = data_.held_out;
    if (rows.test.size() == 0 && rows.validation_rows() == 0) return;
    profile.constant =
        rows.test.size() != 0 ? evaluate_constant(model_, {&rows.test}, MeanOf::training_rows) : constant();
    // Each column predicts the sample once, which must stay a small part of the run.
    constexpr std::int64_t kLeastPredictions = 160'000;
    const std::int64_t sample =
        std::min<std::int64_t>(std::max(kLeastPredictions, epoch_rows() / 4) /
                                   static_cast<std::int64_t>(count_input_columns(model_.encoder)),
                               20'000);
    if (sample < 200) return;
    const ExampleStore& examples = rows.test.size() != 0    ? rows.test
                                   : rows.valid.size() != 0 ? rows.valid
                                                            : rows.earlier;
    Importance importance = measure_importance(model_, examples, sample);
    profile.importance = std::move(importance.by_label);
    profile.importance_rows = importance.rows;
  }

  void warn_if_useless(const Metrics& reached) override {
    const Metrics of_constant = constant();
    for (std::size_t label = 0; label < model_.labels() && coordinator_.leads(); ++label) {
      const Metrics& its = reached.by_label()[label];
      const double limit = of_constant.by_label()[label].loss();
      if (its.loss() <= 1.02 * limit) continue;
      log(LogLevel::warning,
          fmt::format("the validation loss{}, {:.4g}, is worse than always predicting the "
                      "mean, {:.4g}; try a lower sparse.learning_rate or a simpler model",
                      its.label.empty() ? "" : " of " + quote(its.label), its.loss(), limit));
    }
  }

 private:
  const Metrics& constant() {
    const HeldOut& rows = data_.held_out;
    if (!constant_) {
      constant_ = evaluate_constant(model_, {&rows.valid, &rows.earlier}, MeanOf::training_rows);
      coordinator_.agree_on(*constant_);
    }
    return *constant_;
  }

  void offer_next() {
    Stopwatch waiting;
    ExampleBatch* const batch = [&] {
      // The wait is short, and Ctrl-C must come through a handler to get its checkpoint.
      const InterruptScope undisturbed(nullptr);
      return batches_->next();
    }();
    time_.batch += waiting.lap();
    if (batch != nullptr) trainer_.offer(*batch);
  }

  InferenceModel& model_;
  TimeSplit& time_;
  const TrainingData& data_;
  Coordinator& coordinator_;
  const LearnerOptions options_;
  const std::vector<Rarity> rarity_;
  const IdHiding hiding_;
  Trainer trainer_;
  /// How the mean label does on the validation rows.
  std::optional<Metrics> constant_;
  StepOptions step_options_;
  std::unique_ptr<BatchPrefetcher> batches_;
};

}  // namespace

std::unique_ptr<Learner> make_label_learner(const ModelParts& model, const TrainingData& data,
                                            std::vector<Rarity> rarity, Coordinator& coordinator,
                                            const LearnerOptions& options) {
  return std::make_unique<LabelLearner>(model, data, std::move(rarity), coordinator, options);
}

}  // namespace holdall::detail
