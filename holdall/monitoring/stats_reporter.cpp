#include "holdall/monitoring/stats_reporter.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall {
namespace {

// A step that has had no backward pass while this many others began is taken to have none.
constexpr std::int64_t kLongestWait = 256;

}  // namespace

std::optional<double> StepStats::backward_ms() const {
  if (backward.empty()) return {};
  double sum = 0;
  for (const PassTime& pass : backward) sum += pass.milliseconds;
  return sum;
}

StatsReporter::StatsReporter(std::int64_t interval, std::string description)
    : Observer(std::move(description)), interval_(interval) {
  if (interval < 1) detail::fail("the interval must be at least 1, not {}", interval);
}

void StatsReporter::on_attach(const OperatorInfo& info) {
  for (const auto& [key, watched] : watched_) {
    if (watched.info->name == info.name) {
      detail::fail("this reporter already watches an operator with the name {}; give each its own",
                   detail::quote(info.name));
    }
  }
  watched_[&info].info = std::make_shared<OperatorInfo>(info);
}

void StatsReporter::on_forward(const OperatorInfo& info, const ObservedForward& pass) {
  Watched& watched = watched_.at(&info);
  for (Pending& open : watched.steps) {
    // An update that follows a new forward pass belongs to a later step than an accumulated one.
    open.is_closed = open.is_closed || !open.backward.empty() || open.stats.step == pass.abandoned_step ||
                     pass.step - open.stats.step >= kLongestWait;
  }
  if (pass.step % interval_ == 0) {
    watched.steps.push_back({.stats = {.info = watched.info,
                                       .step = pass.step,
                                       .ids = {pass.ids.begin(), pass.ids.end()},
                                       .bad_ids = {pass.bad_ids.begin(), pass.bad_ids.end()}},
                             .forward = pass.timing});
  }
  report_ready(watched);
}

void StatsReporter::on_backward(const OperatorInfo& info, const ObservedBackward& pass) {
  Watched& watched = watched_.at(&info);
  for (Pending& open : watched.steps) {
    if (open.stats.step != pass.step || open.is_closed) continue;
    open.backward.push_back(pass.timing);
    open.stats.distinct_rows.assign(pass.distinct_rows.begin(), pass.distinct_rows.end());
    open.is_closed = !pass.distinct_rows.empty();
  }
  report_ready(watched);
}

void StatsReporter::on_detach(const OperatorInfo& info) {
  Watched& watched = watched_.at(&info);
  while (!watched.steps.empty()) report_first(watched);
  watched_.erase(&info);
}

void StatsReporter::on_flush() {
  for (auto& [key, watched] : watched_) {
    while (!watched.steps.empty()) report_first(watched);
  }
  write_out();
}

void StatsReporter::report_ready(Watched& watched) {
  const auto is_ready = [](const Pending& step) {
    return step.is_closed && step.forward->is_finished() &&
           std::ranges::all_of(step.backward, [](const auto& timing) { return timing->is_finished(); });
  };
  // A step that waits for a backward pass that never comes must not hold up the later ones.
  for (auto ready = std::ranges::find_if(watched.steps, is_ready); ready != watched.steps.end();
       ready = std::ranges::find_if(watched.steps, is_ready)) {
    std::rotate(watched.steps.begin(), ready, std::next(ready));
    report_first(watched);
  }
}

void StatsReporter::report_first(Watched& watched) {
  Pending step = std::move(watched.steps.front());
  watched.steps.pop_front();
  step.stats.forward = {step.forward->began, step.forward->milliseconds()};
  for (const auto& timing : step.backward)
    step.stats.backward.push_back({timing->began, timing->milliseconds()});
  report(step.stats);
}

}  // namespace holdall
