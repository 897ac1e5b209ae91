// Internal: concurrent requests as batches.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>

#include "holdall/model/serve_options.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// The requests' own threads do the work, one for each core. A request that finds a core free runs at once,
/// and those that queue meanwhile run as one batch.
class Batcher {
 public:
  Batcher(const ServeOptions& options, int cores) : options_(options), free_cores_(cores) {}

  /// Throws Refusal if too many rows wait.
  std::vector<float> predict(ServedModel& model, std::span<const std::uint32_t> words);

  std::atomic<std::int64_t> queued_rows = 0;
  std::atomic<std::int64_t> batches = 0;

 private:
  struct Job {
    ServedModel& model;
    std::vector<Example> examples;
    std::vector<float> predictions;
    std::exception_ptr error;
    bool is_done = false;
    std::condition_variable changed;
  };

  std::vector<Job*> take_batch();
  static void run(std::span<Job* const> jobs);

  const ServeOptions options_;
  std::mutex mutex_;
  std::deque<Job*> queue_;
  int free_cores_;
};

}  // namespace holdall::detail
