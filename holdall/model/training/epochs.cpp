#include "holdall/model/training/epochs.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"
#include "holdall/embedding/row_format.h"
#include "holdall/io/stop_signals.h"
#include "holdall/model/training/stopwatch.h"

namespace holdall::detail {
namespace {

constexpr float kPriorGrowth = 4;
constexpr float kEarlyPriorGrowth = 3;
constexpr float kLargestPrior = 256;

constexpr std::int64_t kMostEpochPoints = 40;
constexpr std::int64_t kMostCurvePoints = 2000;
constexpr std::int64_t kFewestPointRows = 8192;

// The steps since the curve's last point.
struct Stretch {
  StepSums sum;
  Stopwatch watch;
};

// A training loss that falls by a smaller share is flat.
constexpr double kLeastFitted = 0.01;

double fitted_since(const EpochReport& earlier, const EpochReport& now) {
  return 1 - now.train_loss / earlier.train_loss;
}

// For an epoch that validates worse than the best. If the training loss is flat too, the model is on a
// plateau, which a stronger prior would keep it from leaving.
bool overfits(const EpochReport& worse, const EpochReport& best) {
  return fitted_since(best, worse) > kLeastFitted || worse.prior > best.prior;
}

// If less than a tenth of what an epoch gained on the training rows holds on the validation rows, the next
// one would most likely overfit, and be thrown away.
bool memorises(const EpochReport& now, const EpochReport& before) {
  if (!now.valid || !before.valid || now.prior != before.prior) return false;
  const double fitted = fitted_since(before, now);
  return fitted > kLeastFitted && 1 - now.valid->loss() / before.valid->loss() < 0.1 * fitted;
}

[[noreturn]] void fail_diverged(std::string_view what, std::string_view when) {
  fail<Error>("{} became NaN or infinite {}; lower sparse.learning_rate or dense.learning_rate", what, when);
}

bool are_weights_finite(InferenceModel& model) {
  std::atomic<bool> all_finite = are_finite(model.parameters.span());
  const TableChunks chunks = model.tables.chunks();
  std::vector<Chunk> all;
  for (std::size_t shard = 0; shard < chunks.shards().size(); ++shard)
    std::ranges::copy(chunks.cut(shard, TableArray::weights), std::back_inserter(all));
  parallel_for(std::ssize(all), model.servers == 0 ? get_num_threads() : 1, [&](std::size_t index, int) {
    const std::int64_t columns = chunks.shards()[all[index].shard].columns;
    std::vector<std::byte> buffer;
    std::vector<float> values(all[index].rows * columns);
    dequantize_rows(chunks.read(all[index], buffer), columns, row_format_of(model.options.precision), values);
    if (!are_finite(values)) all_finite = false;
  });
  return all_reduce<bool>(model.group, all_finite, distributed::ReduceOp::min);
}

class Epochs {
 public:
  Epochs(const EpochRun& run, const EpochOptions& options, const RunProgress& progress)
      : model_(run.model.inference),
        report_(run.model.report),
        learner_(run.learner),
        coordinator_(run.coordinator),
        checkpointer_(run.checkpointer),
        average_(run.average),
        options_(options),
        progress_(progress) {}

  void run() {
    while (!is_done()) {
      const EpochReport result =
          report_.epochs.emplace_back(run_epoch(static_cast<int>(report_.epochs.size()) + 1));
      judge(result);
      if (!is_done() && checkpointer_ != nullptr && checkpointer_->is_due_after_epoch())
        checkpointer_->save(progress_);
      tell(options_.on_epoch, result);
      // Past the last epoch, the model is as quickly saved as a checkpoint, so a signal waits for that.
      if (checkpointer_ != nullptr)
        pause(coordinator_.agree_on(is_done() && !interruption_ ? Pause::none : own_wish()));
    }
    const bool has_average = average_ != nullptr && !average_->is_empty();
    if (options_.patience == 0) {
      if (has_average) average_->swap();
    } else if (has_average || report_.best_epoch != std::ssize(report_.epochs)) {
      coordinator_.restore_best(true);
    }
    coordinator_.forget_best();
    if (coordinator_.with_model(ModelAccess::read, [&] { return are_weights_finite(model_) ? "yes" : ""; })
            .empty())
      fail_diverged("a weight", fmt::format("by the end of epoch {}", report_.best_epoch));
  }

 private:
  bool has_run_out_of_patience() const {
    return options_.patience != 0 &&
           std::ssize(report_.epochs) - progress_.last_real_gain >= options_.patience;
  }

  bool is_done() const { return std::ssize(report_.epochs) >= options_.epochs || has_run_out_of_patience(); }

  // The model comes with the weights that were validated, and is left with those that training goes on from.
  void judge(const EpochReport& result) {
    const double real_gain = report_.valid ? learner_.real_gain(*report_.valid) : 0;
    const double gain = report_.valid && result.valid ? 1 - result.valid->loss() / report_.valid->loss() : 1;
    if (gain > 0 || options_.patience == 0) {
      report_.best_epoch = result.epoch;
      report_.valid = result.valid;
      report_.profile.held_out = last_held_out_;
      if (options_.patience != 0) coordinator_.keep_as_best();
    }
    if (gain > real_gain) progress_.last_real_gain = result.epoch;
    if (report_.best_epoch != result.epoch && !has_run_out_of_patience() && options_.adapts_prior &&
        overfits(result, report_.epochs[report_.best_epoch - 1])) {
      coordinator_.restore_best(false);
      progress_.prior = std::min(progress_.prior * kPriorGrowth, kLargestPrior);
      if (average_ != nullptr) average_->reset();
      return;
    }
    if (average_ != nullptr && result.valid) average_->swap();
    // With several labels, the two losses weigh them differently and cannot be compared.
    if (options_.adapts_prior && options_.patience != 0 && model_.labels() == 1 && result.epoch > 1 &&
        memorises(result, report_.epochs[result.epoch - 2]))
      progress_.prior = std::min(progress_.prior * kEarlyPriorGrowth, kLargestPrior);
  }

  // Its exception waits for a checkpoint, and with several ranks for the step that tells the others.
  template <class News>
  void tell(const std::function<void(const News&)>& handler, const News& news) {
    try {
      if (handler && !interruption_) handler(news);
    } catch (const std::exception&) {
      if (checkpointer_ == nullptr) throw;
      interruption_ = std::current_exception();
    }
  }

  Pause own_wish() const {
    if (checkpointer_ == nullptr) {
      if (StopSignals::has_come()) throw Interrupted();
      return Pause::none;
    }
    if (interruption_ || StopSignals::has_come()) return Pause::stop;
    return checkpointer_->is_overdue() ? Pause::checkpoint : Pause::none;
  }

  void pause(Pause agreed) {
    if (agreed == Pause::none) return;
    checkpointer_->save(progress_);
    if (agreed == Pause::checkpoint) return;
    if (coordinator_.leads())
      log(LogLevel::info, fmt::format("saved a checkpoint after step {}; --resume goes on from there",
                                      report_.profile.time.steps));
    wait_for_all_to_save();
    if (interruption_) std::rethrow_exception(interruption_);
    if (StopSignals::has_come()) throw Interrupted();
    throw PeerError("another rank was interrupted");
  }

  // The first rank to stop ends the job, which would fail the last collective of a slower rank's save.
  void wait_for_all_to_save() const {
    try {
      agree(coordinator_.group(), "stop_after_checkpoint()");
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): a quicker rank has ended the job
    }
  }

  void add_to_curve(int epoch, const StepSums& step, Stretch& stretch) {
    const std::int64_t rows = learner_.epoch_rows();
    const std::int64_t points = std::max<std::int64_t>(
        1, std::min({kMostEpochPoints, kMostCurvePoints / options_.epochs, rows / kFewestPointRows}));
    stretch.sum += step;
    const std::int64_t done = progress_.of_epoch.rows;
    if (done * points / rows == (done - step.rows) * points / rows) return;
    report_.profile.curve.push_back({epoch - 1 + static_cast<double>(done) / static_cast<double>(rows),
                                     learner_.mean_loss(stretch.sum),
                                     static_cast<double>(stretch.sum.rows) / stretch.watch.lap()});
    stretch = {};
  }

  void add_to_average(int epoch, const StepSums& step) {
    const std::int64_t rows = learner_.epoch_rows();
    const std::int64_t samples = average_->samples_per_epoch(rows);
    const std::int64_t due = progress_.of_epoch.rows * samples / rows;
    if (due != (progress_.of_epoch.rows - step.rows) * samples / rows)
      average_->add((epoch - 1) * samples + due);
  }

  void run_steps(int epoch) {
    const std::string stage = fmt::format("epoch {}", epoch);
    StepSums& total = progress_.of_epoch;
    Stopwatch watch;
    learner_.begin_epoch(epoch, total.rows, progress_.prior);
    Stretch stretch;
    while (const std::optional<StepResult> result = learner_.step(own_wish())) {
      const StepResult& step = *result;
      if (!std::isfinite(total.loss + step.loss))
        fail_diverged("the loss", fmt::format("in step {}, in epoch {}", report_.profile.time.steps, epoch));
      total += step;
      if (average_ != nullptr) add_to_average(epoch, step);
      progress_.epoch_seconds += watch.lap();
      add_to_curve(epoch, step, stretch);
      if (checkpointer_ != nullptr) {
        pause(std::max(coordinator_.pause_after(report_.profile.time.steps, step.pause),
                       checkpointer_->is_due_after_step() ? Pause::checkpoint : Pause::none));
      }
      tell(options_.on_progress,
           {stage, static_cast<double>(total.rows) / static_cast<double>(learner_.epoch_rows()), total.rows});
    }
  }

  EpochReport run_epoch(int epoch) {
    run_steps(epoch);
    Stopwatch watch;
    StepSums total = std::exchange(progress_.of_epoch, {});
    coordinator_.join(total);
    EpochReport result{.epoch = epoch, .train_loss = learner_.mean_loss(total), .prior = progress_.prior};
    result.seconds = std::exchange(progress_.epoch_seconds, 0) + watch.lap();
    if (average_ != nullptr && options_.validates) average_->swap();
    std::optional<Evaluation> evaluation = learner_.validate();
    if (!evaluation) return result;
    coordinator_.agree_on(evaluation->metrics);
    if (!std::isfinite(evaluation->metrics.loss()))
      fail_diverged("the loss", fmt::format("on the validation rows after epoch {}", epoch));
    result.valid = evaluation->metrics;
    last_held_out_ = std::move(evaluation->profile);
    const double validating = watch.lap();
    report_.profile.time.validation += validating;
    result.seconds += validating;
    return result;
  }

  InferenceModel& model_;
  TrainReport& report_;
  Learner& learner_;
  Coordinator& coordinator_;
  Checkpointer* checkpointer_;
  WeightAverage* average_;
  const EpochOptions& options_;
  RunProgress progress_;
  HeldOutProfile last_held_out_;
  std::exception_ptr interruption_;
};

}  // namespace

void run_epochs(const EpochRun& run, const EpochOptions& options, const RunProgress& progress) {
  Epochs(run, options, progress).run();
}

}  // namespace holdall::detail
