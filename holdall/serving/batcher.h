// Internal: concurrent requests as work for the cores, and as batches.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "holdall/model/serve_options.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// A request is first read and then predicted, each in its turn on one of the cores. Those that wait to be
/// predicted at the same time run as one batch. A large request may take idle cores too.
class Batcher {
 public:
  class Job {
   public:
    explicit Job(std::shared_ptr<ServedModel> its_model) : model(std::move(its_model)) {}
    virtual ~Job() = default;

    /// Returns the examples that are left to predict, which must last as long as the job.
    virtual std::span<const std::uint32_t> read() = 0;
    /// The last call, with what `read` or the model threw, or a Refusal if too many rows wait.
    virtual void finish(const std::exception_ptr& error) noexcept = 0;

    const std::shared_ptr<ServedModel> model;
    std::vector<float> predictions;

   private:
    friend class Batcher;

    std::vector<Example> examples_;
    std::size_t words_ = 0;
    std::chrono::steady_clock::time_point queued_at_;
  };

  Batcher(const ServeOptions& options, int cores);

  /// With `may_run_here`, a job that finds a core free has finished on return, which saves waking a thread.
  void submit(std::unique_ptr<Job> job, bool may_run_here);
  /// For a job's `read`, which has a core: appends the examples' predictions at once.
  void predict_now(ServedModel& model, std::span<const std::uint32_t> words, std::vector<float>& predictions);
  using PartWork = std::function<void(int part, int parts)>;
  /// Also for a job's `read`. If other cores are idle, it does the work in up to `most_parts` parts at once,
  /// and otherwise returns false. If several parts throw, the lowest one's exception comes through.
  bool share_with_idle_cores(int most_parts, const PartWork& work);

  std::atomic<std::int64_t> queued_rows = 0;
  std::atomic<std::int64_t> batches = 0;

 private:
  using Jobs = std::vector<std::unique_ptr<Job>>;

  class JobParts;
  struct Worker {
    std::condition_variable_any woken;
    std::jthread thread;
  };

  bool has_jobs() const { return !help_wanted_.empty() || !unread_.empty() || !unpredicted_.empty(); }
  void work(Worker& worker, const std::stop_token& stop);
  /// These unlock while they work.
  void help_next(std::unique_lock<std::mutex>& lock);
  void read_next(std::unique_lock<std::mutex>& lock);
  void predict_next(std::unique_lock<std::mutex>& lock);
  /// Wakes a worker if there are a job and a core for it.
  void unlock_and_wake(std::unique_lock<std::mutex>& lock);
  Jobs take_batch();
  /// False if that finished the job.
  static bool read(Job& job);
  void predict(const Jobs& jobs);
  std::vector<float> run(ServedModel& model, Examples examples);

  const ServeOptions options_;
  std::mutex mutex_;
  /// Once for each core that is wanted.
  std::vector<JobParts*> help_wanted_;
  std::deque<std::unique_ptr<Job>> unread_;
  std::deque<std::unique_ptr<Job>> unpredicted_;
  int free_cores_;
  /// The last is woken first, as its core's caches still hold the model.
  std::vector<Worker*> asleep_;
  std::vector<Worker> workers_;
};

}  // namespace holdall::detail
