#include "holdall/model/training/epochs.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/base/sleep.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/evaluation.h"
#include "holdall/model/training/stopwatch.h"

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
  StepResult sum;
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
  Run(ModelState& model, Crew& crew, const TrainingData& data, const TrainHandlers& handlers)
      : model_(model),
        crew_(crew),
        settings_(model.settings),
        data_(data),
        valid_(data.valid),
        handlers_(handlers),
        trainer_(model) {}

  void run(float first_prior) {
    TrainReport& report = model_.report;
    report.rows = data_.train.size();
    const bool stops_early = valid_.size() != 0 && settings_.train.patience != 0;
    progress_.prior = settings_.sparse.prior.value_or(first_prior);
    crew_.begin(model_, data_, progress_);
    if (std::ssize(report.epochs) + (progress_.of_epoch.rows == 0 ? 0 : 1) > settings_.train.epochs)
      fail("the run that is resumed is already past {} epoch(s); raise --epochs", settings_.train.epochs);
    trainer_.share_dense_layers(crew_.dense_layers());
    const auto has_run_out_of_patience = [&] {
      return stops_early && std::ssize(report.epochs) - progress_.last_real_gain >= settings_.train.patience;
    };
    while (std::ssize(report.epochs) < settings_.train.epochs && !has_run_out_of_patience()) {
      const int epoch = static_cast<int>(report.epochs.size()) + 1;
      const EpochReport result = report.epochs.emplace_back(run_epoch(epoch));
      const double gain = report.valid && result.valid ? 1 - result.valid->loss() / report.valid->loss() : 1;
      if (gain > 0 || !stops_early) {
        report.best_epoch = epoch;
        report.valid = result.valid;
        report.profile.held_out = last_held_out_;
        if (stops_early) crew_.keep_as_best();
      }
      if (gain > kRealGain) progress_.last_real_gain = epoch;
      if (report.best_epoch != epoch && !has_run_out_of_patience() && !settings_.sparse.prior &&
          overfits(result, report.epochs[report.best_epoch - 1])) {
        crew_.restore_best(false);
        progress_.prior = std::min(progress_.prior * kPriorGrowth, kLargestPrior);
      }
      crew_.end_epoch(progress_);
      tell(handlers_.epoch, result);
    }
    if (crew_.makes_checkpoints() &&
        combined<bool>(model_.group, interruption_ != nullptr, distributed::ReduceOp::max))
      stop();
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

  // Its exception waits for a checkpoint, and with several ranks for the step that tells the others.
  template <class News>
  void tell(const std::function<void(const News&)>& handler, const News& news) {
    try {
      if (handler && !interruption_) handler(news);
    } catch (const std::exception&) {
      if (!crew_.makes_checkpoints()) throw;
      interruption_ = std::current_exception();
    }
    if (interruption_ && model_.group.size() == 1) stop();
  }

  [[noreturn]] void stop() {
    crew_.end_step(progress_, Pause::stop);
    if (interruption_) std::rethrow_exception(interruption_);
    throw PeerError("another rank was interrupted");
  }

  Pause own_wish() const {
    if (interruption_) return Pause::stop;
    return crew_.is_checkpoint_overdue() ? Pause::checkpoint : Pause::none;
  }

  void add_to_curve(int epoch, const StepResult& step, Stretch& stretch) {
    const std::int64_t rows = data_.train.size();
    const std::int64_t points = std::max<std::int64_t>(
        1, std::min({kMostEpochPoints, kMostCurvePoints / settings_.train.epochs, rows / kFewestPointRows}));
    stretch.sum += step;
    const std::int64_t done = progress_.of_epoch.rows;
    if (done * points / rows == (done - step.rows) * points / rows) return;
    model_.report.profile.curve.push_back({epoch - 1 + static_cast<double>(done) / static_cast<double>(rows),
                                           mean_loss(stretch.sum.loss, stretch.sum.weight),
                                           static_cast<double>(stretch.sum.rows) / stretch.watch.lap()});
    stretch = {};
  }

  void run_steps(int epoch) {
    const int batch_size = batch_size_for(settings_.train, data_.train.size());
    StepOptions options{.loss_scale = static_cast<float>(1 / (batch_size * data_.labels.mean_weight)),
                        .prior = progress_.prior / static_cast<float>(batch_size),
                        .dense = settings_.dense};
    const std::string stage = fmt::format("epoch {}", epoch);
    StepResult& total = progress_.of_epoch;
    Stopwatch watch;
    ExampleStream examples(data_.train, random_bits(settings_.train.seed, 's', epoch),
                           settings_.data.shuffle_rows);
    examples.skip(total.rows);
    BatchPrefetcher batches(std::move(examples), model_.encoder.features, batch_size, crew_.share());
    Stretch stretch;
    const auto offer_next = [&] {
      Stopwatch waiting;
      ExampleBatch* const batch = [&] {
        // The wait is short, and Ctrl-C must come through a handler to get its checkpoint.
        const InterruptScope undisturbed(nullptr);
        return batches.next();
      }();
      model_.report.profile.time.batch += waiting.lap();
      if (batch != nullptr) trainer_.offer(*batch);
    };
    for (offer_next(); trainer_.has_batch();) {
      offer_next();
      options.pause = own_wish();
      const StepResult step = trainer_.step(options);
      if (!std::isfinite(total.loss + step.loss))
        fail_diverged("the loss", fmt::format("in step {} of epoch {}", total.rows / batch_size + 1, epoch));
      total += step;
      progress_.epoch_seconds += watch.lap();
      add_to_curve(epoch, step, stretch);
      if (step.pause == Pause::stop) stop();
      crew_.end_step(progress_, step.pause);
      tell(handlers_.progress,
           {stage, static_cast<double>(total.rows) / static_cast<double>(data_.train.size()), total.rows});
    }
  }

  EpochReport run_epoch(int epoch) {
    run_steps(epoch);
    Stopwatch watch;
    StepResult total = std::exchange(progress_.of_epoch, {});
    crew_.end_steps(total);
    EpochReport result{
        .epoch = epoch, .train_loss = mean_loss(total.loss, total.weight), .prior = progress_.prior};
    result.seconds = std::exchange(progress_.epoch_seconds, 0) + watch.lap();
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
  RunProgress progress_;
  HeldOutProfile last_held_out_;
  std::exception_ptr interruption_;
};

}  // namespace

void run_epochs(ModelState& model, Crew& crew, const TrainingData& data, const TrainHandlers& handlers,
                std::optional<float> first_prior) {
  Run(model, crew, data, handlers).run(first_prior.value_or(kFirstPrior));
}

}  // namespace holdall::detail
