#include "holdall/serving/batcher.h"

#include <algorithm>

#include "holdall/base/parallel.h"
#include "holdall/base/sleep.h"
#include "holdall/serving/refusal.h"

namespace holdall::detail {
namespace {

// Requests are joined up to this many words. A pass that took more, from very long lists, does not keep its
// memory.
constexpr std::size_t kMostBatchWords = std::size_t{1} << 19;
constexpr std::int64_t kFewRows = 32;

}  // namespace

// Any number of cores take them, from the last on, as that one has the most text to pass over.
class Batcher::JobParts {
 public:
  JobParts(int count, const PartWork& work) : work_(work), left_(count), failures_(count) {}

  void run() {
    for (int part = --left_; part >= 0; part = --left_) {
      try {
        work_(part, static_cast<int>(failures_.size()));
      } catch (const std::exception&) {
        failures_[part] = std::current_exception();
      }
    }
  }

  void rethrow_failure() const {
    for (const std::exception_ptr& failure : failures_) {
      if (failure) std::rethrow_exception(failure);
    }
  }

  /// Under the batcher's lock.
  int helpers = 0;
  std::condition_variable helper_left;

 private:
  const PartWork& work_;
  std::atomic<int> left_;
  std::vector<std::exception_ptr> failures_;
};

Batcher::Batcher(const ServeOptions& options, int cores)
    : options_(options), free_cores_(cores), workers_(cores) {
  for (Worker& worker : workers_)
    worker.thread = std::jthread([this, &worker](const std::stop_token& stop) { work(worker, stop); });
}

void Batcher::submit(std::unique_ptr<Job> job, bool may_run_here) {
  std::unique_lock lock(mutex_);
  if (!may_run_here || options_.batch_wait > 0 || free_cores_ == 0 || has_jobs()) {
    job->queued_at_ = std::chrono::steady_clock::now();
    unread_.push_back(std::move(job));
    return unlock_and_wake(lock);
  }
  Jobs jobs;
  jobs.push_back(std::move(job));
  --free_cores_;
  lock.unlock();
  if (read(*jobs.front())) predict(jobs);
  jobs.clear();
  lock.lock();
  ++free_cores_;
  unlock_and_wake(lock);
}

void Batcher::unlock_and_wake(std::unique_lock<std::mutex>& lock) {
  if (free_cores_ == 0 || !has_jobs() || asleep_.empty()) return lock.unlock();
  Worker& worker = *asleep_.back();
  asleep_.pop_back();
  lock.unlock();
  worker.woken.notify_one();
}

void Batcher::work(Worker& worker, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto sleep_until = [&](std::chrono::steady_clock::time_point time) {
    asleep_.push_back(&worker);
    worker.woken.wait_until(lock, stop, time, [&] { return std::ranges::count(asleep_, &worker) == 0; });
    std::erase(asleep_, &worker);
  };
  while (!stop.stop_requested()) {
    if (free_cores_ == 0 || !has_jobs()) {
      sleep_until(std::chrono::steady_clock::time_point::max());
      continue;
    }
    if (!help_wanted_.empty()) {
      help_next(lock);
      continue;
    }
    if (unpredicted_.empty()) {
      read_next(lock);
      continue;
    }
    const bool is_full = queued_rows >= static_cast<std::int64_t>(kPredictionBatch);
    const auto due = unpredicted_.front()->queued_at_ + to_nanoseconds(is_full ? 0 : options_.batch_wait);
    // To join a few requests saves less than it costs, as their replies then come together and cores go idle.
    const bool is_worth_joining =
        options_.batch_wait > 0 || unread_.size() > 2 * workers_.size() || queued_rows < kFewRows;
    if (is_worth_joining && !unread_.empty() && unread_.front()->queued_at_ < due) {
      read_next(lock);
    } else if (due <= std::chrono::steady_clock::now()) {
      predict_next(lock);
    } else {
      sleep_until(due);
    }
  }
}

void Batcher::help_next(std::unique_lock<std::mutex>& lock) {
  JobParts& parts = *help_wanted_.back();
  help_wanted_.pop_back();
  ++parts.helpers;
  --free_cores_;
  unlock_and_wake(lock);
  parts.run();
  lock.lock();
  ++free_cores_;
  --parts.helpers;
  parts.helper_left.notify_one();
}

void Batcher::read_next(std::unique_lock<std::mutex>& lock) {
  std::unique_ptr<Job> job = std::move(unread_.front());
  unread_.pop_front();
  --free_cores_;
  unlock_and_wake(lock);
  if (!read(*job)) job.reset();
  lock.lock();
  ++free_cores_;
  if (!job) return;
  if (unpredicted_.empty() || queued_rows + std::ssize(job->examples_) <= options_.max_queued_rows) {
    queued_rows += std::ssize(job->examples_);
    job->queued_at_ = std::chrono::steady_clock::now();
    return unpredicted_.push_back(std::move(job));
  }
  lock.unlock();
  job->finish(std::make_exception_ptr(Refusal(
      Status::overloaded, "the server is overloaded: the rows that wait fill serve.max_queued_rows")));
  job.reset();
  lock.lock();
}

void Batcher::predict_next(std::unique_lock<std::mutex>& lock) {
  Jobs jobs = take_batch();
  --free_cores_;
  unlock_and_wake(lock);
  predict(jobs);
  jobs.clear();
  lock.lock();
  ++free_cores_;
}

Batcher::Jobs Batcher::take_batch() {
  Jobs jobs;
  std::size_t rows = 0;
  std::size_t words = 0;
  const auto fits = [&](const Job& job) {
    return job.model == jobs.front()->model && rows + job.examples_.size() <= kPredictionBatch &&
           words + job.words_ <= kMostBatchWords;
  };
  while (!unpredicted_.empty() && (jobs.empty() || fits(*unpredicted_.front()))) {
    const Job& job = *jobs.emplace_back(std::move(unpredicted_.front()));
    unpredicted_.pop_front();
    rows += job.examples_.size();
    words += job.words_;
  }
  queued_rows -= static_cast<std::int64_t>(rows);
  return jobs;
}

bool Batcher::read(Job& job) {
  std::exception_ptr error;
  try {
    const std::span<const std::uint32_t> words = job.read();
    job.words_ = words.size();
    job.examples_ = list_examples(words);
    if (!words.empty()) return true;
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  job.finish(error);
  return false;
}

void Batcher::predict_now(ServedModel& model, std::span<const std::uint32_t> words,
                          std::vector<float>& predictions) {
  const std::vector<float> values = run(model, list_examples(words));
  predictions.insert(predictions.end(), values.begin(), values.end());
}

bool Batcher::share_with_idle_cores(int most_parts, const PartWork& work) {
  if (most_parts < 2 || options_.batch_wait > 0) return false;
  std::unique_lock lock(mutex_);
  const int helpers = has_jobs() ? 0 : std::min(most_parts - 1, free_cores_);
  if (helpers == 0) return false;
  JobParts parts(helpers + 1, work);
  help_wanted_.assign(helpers, &parts);
  unlock_and_wake(lock);
  parts.run();
  lock.lock();
  std::erase(help_wanted_, &parts);
  parts.helper_left.wait(lock, [&] { return parts.helpers == 0; });
  parts.rethrow_failure();
  return true;
}

void Batcher::predict(const Jobs& jobs) {
  std::exception_ptr error;
  try {
    std::vector<Example> examples;
    for (const auto& job : jobs)
      examples.insert(examples.end(), job->examples_.begin(), job->examples_.end());
    const std::vector<float> values = run(*jobs.front()->model, examples);
    auto next = values.begin();
    for (const auto& job : jobs) {
      const auto count =
          static_cast<std::ptrdiff_t>(job->examples_.size() * job->model->state->inference.labels());
      job->predictions.insert(job->predictions.end(), next, next + count);
      next += count;
    }
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  for (const auto& job : jobs) job->finish(error);
}

std::vector<float> Batcher::run(ServedModel& model, Examples examples) {
  ++batches;
  std::unique_lock lock(model.mutex);
  if (model.spare_passes.empty())
    model.spare_passes.push_back(std::make_unique<ForwardPass>(model.state->inference));
  std::unique_ptr<ForwardPass> pass = std::move(model.spare_passes.back());
  model.spare_passes.pop_back();
  lock.unlock();
  const HostThreadsScope alone(1);
  std::vector<float> values;
  values.reserve(examples.size());
  bool has_grown_large = false;
  for (std::size_t first = 0; first < examples.size(); first += kPredictionBatch) {
    const Examples some = examples.subspan(first, std::min(kPredictionBatch, examples.size() - first));
    std::size_t words = 0;
    for (const Example example : some) words += example.words().size();
    has_grown_large = has_grown_large || words > kMostBatchWords;
    const std::span<const float> predicted = pass->predict(some);
    values.insert(values.end(), predicted.begin(), predicted.end());
  }
  if (has_grown_large) return values;
  lock.lock();
  model.spare_passes.push_back(std::move(pass));
  return values;
}

}  // namespace holdall::detail
