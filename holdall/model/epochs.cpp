#include "holdall/model/epochs.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/model/defaults.h"
#include "holdall/model/evaluation.h"
#include "holdall/model/stopwatch.h"

namespace holdall::detail {
namespace {

// No one strength suits all data: a strong prior is best for noisy clicks, and wipes out interactions that
// a small file only just shows. So it starts weak, and grows each time the model overfits.
constexpr float kFirstPrior = 4;
constexpr float kPriorGrowth = 4;
constexpr float kLargestPrior = 256;
// A smaller share of the validation loss is not worth more epochs.
constexpr double kRealGain = 1e-4;

constexpr std::int64_t kMostEpochPoints = 40;
constexpr std::int64_t kMostCurvePoints = 2000;
constexpr std::int64_t kFewestPointRows = 8192;

// The steps since the curve's last point.
struct Stretch {
  std::int64_t rows = 0;
  double weight = 0;
  double loss = 0;
  Stopwatch watch;
};

// For an epoch that validates worse than the best. If the training loss is flat too, the model is on a
// plateau, which a stronger prior would keep it from leaving.
bool overfits(const EpochReport& worse, const EpochReport& best) {
  return worse.train_loss < 0.99 * best.train_loss || worse.prior > best.prior;
}

[[noreturn]] void fail_diverged(std::string_view what, std::string_view when) {
  fail<Error>("{} became NaN or infinite {}; lower sparse.learning_rate or dense.learning_rate", what, when);
}

class Run {
 public:
  Run(ModelState& model, Crew& crew, const TrainingData& data, const ExampleStore& valid,
      const TrainHandlers& handlers)
      : model_(model),
        crew_(crew),
        settings_(model.settings),
        data_(data),
        valid_(valid),
        handlers_(handlers),
        trainer_(model) {}

  void run() {
    TrainReport& report = model_.report;
    report.rows = data_.train.size();
    const bool stops_early = valid_.size() != 0 && settings_.train.patience != 0;
    RunProgress progress{settings_.sparse.prior.value_or(kFirstPrior)};
    crew_.begin(model_, data_, valid_, progress);
    trainer_.share_dense_layers(crew_.dense_layers());
    const auto has_run_out_of_patience = [&] {
      return stops_early && std::ssize(report.epochs) - progress.last_real_gain >= settings_.train.patience;
    };
    while (std::ssize(report.epochs) < settings_.train.epochs && !has_run_out_of_patience()) {
      const int epoch = static_cast<int>(report.epochs.size()) + 1;
      const EpochReport result = report.epochs.emplace_back(run_epoch(epoch, progress.prior));
      const double gain = report.valid && result.valid ? 1 - result.valid->loss() / report.valid->loss() : 1;
      if (gain > 0 || !stops_early) {
        report.best_epoch = epoch;
        report.valid = result.valid;
        report.profile.held_out = last_held_out_;
        if (stops_early) crew_.keep_as_best();
      }
      if (gain > kRealGain) progress.last_real_gain = epoch;
      if (report.best_epoch != epoch && !has_run_out_of_patience() && !settings_.sparse.prior &&
          overfits(result, report.epochs[report.best_epoch - 1])) {
        crew_.restore_best(false);
        progress.prior = std::min(progress.prior * kPriorGrowth, kLargestPrior);
      }
      crew_.end_epoch(progress);
      if (handlers_.epoch) handlers_.epoch(result);
    }
    if (report.best_epoch != std::ssize(report.epochs)) crew_.restore_best(true);
    warn_if_useless();
    if (!crew_.are_weights_finite())
      fail_diverged("a weight", fmt::format("by the end of epoch {}", report.best_epoch));
  }

 private:
  void warn_if_useless() const {
    const std::optional<Metrics>& reached = model_.report.valid;
    if (!reached) return;
    const double constant = evaluate_constant(model_, valid_).loss();
    if (reached->loss() > 1.02 * constant && crew_.leads()) {
      log(LogLevel::warning, fmt::format("the validation loss, {:.4g}, is worse than always predicting the "
                                         "mean, {:.4g}; try a lower sparse.learning_rate or a simpler model",
                                         reached->loss(), constant));
    }
  }

  // From the sum of the weighted losses of rows with this weight in all.
  double mean_loss(double sum, double weight) const {
    return model_.task() == Task::regression ? std::sqrt(sum / weight) * model_.output.scale : sum / weight;
  }

  StepResult run_steps(int epoch, float prior) {
    const int batch_size = batch_size_for(settings_.train, data_.train.size());
    const StepOptions options{.loss_scale = static_cast<float>(1 / (batch_size * data_.labels.mean_weight)),
                              .prior = prior / static_cast<float>(batch_size),
                              .dense = settings_.dense};
    const std::string stage = fmt::format("epoch {}", epoch);
    const std::int64_t rows = data_.train.size();
    const std::int64_t points = std::max<std::int64_t>(
        1, std::min({kMostEpochPoints, kMostCurvePoints / settings_.train.epochs, rows / kFewestPointRows}));
    TrainProfile& profile = model_.report.profile;
    const BatchShare share = crew_.share();
    BatchPrefetcher batches(ExampleStream(data_.train, random_bits(settings_.train.seed, 's', epoch),
                                          settings_.data.shuffle_rows),
                            model_.encoder.features, batch_size, share);
    StepResult total;
    std::int64_t done = 0;
    Stretch stretch;
    const auto offer_next = [&] {
      Stopwatch waiting;
      ExampleBatch* const batch = batches.next();
      profile.time.batch += waiting.lap();
      if (batch != nullptr) trainer_.offer(*batch);
    };
    for (offer_next(); trainer_.has_batch();) {
      offer_next();
      const auto [size, weight, step_loss] = trainer_.step(options);
      stretch.rows += size;
      stretch.weight += weight;
      stretch.loss += step_loss;
      total.weight += weight;
      total.loss += step_loss;
      if (!std::isfinite(total.loss))
        fail_diverged("the loss", fmt::format("in step {} of epoch {}", done / batch_size + 1, epoch));
      done += size;
      const double part = static_cast<double>(done) / static_cast<double>(rows);
      if (done * points / rows != (done - size) * points / rows) {
        profile.curve.push_back({epoch - 1 + part, mean_loss(stretch.loss, stretch.weight),
                                 static_cast<double>(stretch.rows) / stretch.watch.lap()});
        stretch = {};
      }
      if (handlers_.progress) handlers_.progress({stage, part, done});
    }
    return total;
  }

  EpochReport run_epoch(int epoch, float prior) {
    Stopwatch watch;
    StepResult total = run_steps(epoch, prior);
    crew_.end_steps(total);
    EpochReport result{.epoch = epoch, .train_loss = mean_loss(total.loss, total.weight), .prior = prior};
    result.seconds = watch.lap();
    if (valid_.size() == 0) return result;
    Evaluation evaluation = evaluate(model_, valid_);
    crew_.agree_on(evaluation.metrics);
    if (!std::isfinite(evaluation.metrics.loss()))
      fail_diverged("the loss", fmt::format("on the validation rows after epoch {}", epoch));
    result.valid = evaluation.metrics;
    last_held_out_ = std::move(evaluation.profile);
    const double validating = watch.lap();
    model_.report.profile.time.validation += validating;
    result.seconds += validating;
    return result;
  }

  ModelState& model_;
  Crew& crew_;
  const Settings& settings_;
  const TrainingData& data_;
  const ExampleStore& valid_;
  const TrainHandlers& handlers_;
  Trainer trainer_;
  HeldOutProfile last_held_out_;
};

}  // namespace

void run_epochs(ModelState& model, Crew& crew, const TrainingData& data, const ExampleStore& valid,
                const TrainHandlers& handlers) {
  Run(model, crew, data, valid, handlers).run();
}

}  // namespace holdall::detail
