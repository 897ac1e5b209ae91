#include "holdall/embedding/observer.h"

#include <algorithm>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/fork.h"
#include "holdall/base/log.h"

namespace holdall {

bool takes_same_batches(const OperatorInfo& first, const OperatorInfo& second) {
  const auto shape = [](const Table& table) { return std::pair(table.rows, table.dim); };
  return first.pooling == second.pooling && first.feature_tables == second.feature_tables &&
         std::ranges::equal(first.tables, second.tables, {}, shape, shape);
}

void StepWindow::validate() const {
  for (const auto& [name, value] :
       {std::pair("first", first), {"count", count.value_or(1)}, {"every", every}}) {
    if (value < 1) detail::fail("in a window of steps, {} must be at least 1, not {}", name, value);
  }
}

bool StepWindow::contains(std::int64_t step) const {
  return step >= first && (step - first) % every == 0 && (!count || (step - first) / every < *count);
}

bool StepWindow::ends_by(std::int64_t step) const {
  return count && step >= first && (step - first) / every >= *count - 1;
}

PassTiming::PassTiming(const Stream& stream)
    : began(std::chrono::system_clock::now()),
      start({.enable_timing = true}, stream),
      end({.enable_timing = true}, stream) {}

double PassTiming::milliseconds() const {
  if (!is_finished()) end.synchronize();
  return start.elapsed_time(end);
}

Observer::Observer(std::string description)
    : description_(std::move(description)), fork_depth_(detail::fork_depth()) {}

template <class Call>
void Observer::contain(const Call& call) {
  if (has_failed_ || fork_depth_ != detail::fork_depth()) return;
  try {
    const std::scoped_lock lock(mutex_);
    if (!has_failed_) call();
  } catch (const std::exception& error) {
    give_up(error.what());
  } catch (...) {
    give_up("it threw something that is no std::exception");
  }
}

std::unique_lock<std::recursive_mutex> Observer::lock() const {
  if (fork_depth_ != detail::fork_depth())
    detail::fail<Error>("{} belongs to the parent of this forked process; make a new one", description_);
  return std::unique_lock(mutex_);
}

void Observer::give_up(const std::string& reason) {
  if (fork_depth_ != detail::fork_depth()) return;
  {
    const std::scoped_lock held(mutex_);
    if (has_failed_.exchange(true)) return;
    failure_ = reason.empty() ? "no reason was given" : reason;
  }
  log(LogLevel::warning, fmt::format("{} failed and is now off; the work goes on: {}", description_, reason));
}

std::string Observer::failure() const {
  const auto held = lock();
  return failure_;
}

void Observer::flush() {
  contain([&] { on_flush(); });
}

void Observer::attach(const OperatorInfo& info) {
  const auto held = lock();
  if (has_failed_) detail::fail("{} has failed: {}", description_, failure_);
  on_attach(info);
}

void Observer::observe(const OperatorInfo& info, const ObservedForward& pass) {
  if (fork_depth_ != detail::fork_depth() && !has_failed_.exchange(true))
    log(LogLevel::warning, description_ + " does not see the steps of this forked process");
  contain([&] { on_forward(info, pass); });
}

void Observer::observe(const OperatorInfo& info, const ObservedBackward& pass) {
  contain([&] { on_backward(info, pass); });
}

void Observer::detach(const OperatorInfo& info) {
  contain([&] { on_detach(info); });
}

}  // namespace holdall
