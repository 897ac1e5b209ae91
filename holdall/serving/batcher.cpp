#include "holdall/serving/batcher.h"

#include "holdall/base/parallel.h"
#include "holdall/serving/request_rows.h"

namespace holdall::detail {
namespace {

// A pass that took a batch of more words, from very long lists, does not keep its memory.
constexpr std::size_t kMostKeptWords = std::size_t{1} << 20;

}  // namespace

std::vector<float> Batcher::predict(ServedModel& model, std::span<const std::uint32_t> words) {
  Job job{model, list_examples(words)};
  if (job.examples.empty()) return {};
  job.predictions.reserve(job.examples.size());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(options_.batch_wait);
  std::unique_lock lock(mutex_);
  if (!queue_.empty() && queued_rows + std::ssize(job.examples) > options_.max_queued_rows)
    throw Refusal(Status::overloaded,
                  "the server is overloaded: the rows that wait fill serve.max_queued_rows");
  queue_.push_back(&job);
  queued_rows += std::ssize(job.examples);
  const auto is_full = [&] { return queued_rows >= static_cast<std::int64_t>(kPredictionBatch); };
  if (options_.batch_wait > 0 && is_full()) queue_.front()->changed.notify_one();
  while (!job.is_done) {
    if (free_cores_ == 0 || queue_.empty() || queue_.front() != &job) {
      job.changed.wait(lock);
    } else if (options_.batch_wait > 0 && !is_full() && std::chrono::steady_clock::now() < deadline) {
      job.changed.wait_until(lock, deadline);
    } else {
      const std::vector<Job*> jobs = take_batch();
      --free_cores_;
      if (!queue_.empty() && free_cores_ != 0) queue_.front()->changed.notify_one();
      lock.unlock();
      run(jobs);
      lock.lock();
      ++free_cores_;
      if (!queue_.empty()) queue_.front()->changed.notify_one();
      for (Job* done : jobs) {
        done->is_done = true;
        done->changed.notify_one();
      }
    }
  }
  if (job.error) std::rethrow_exception(job.error);
  return std::move(job.predictions);
}

std::vector<Batcher::Job*> Batcher::take_batch() {
  std::vector<Job*> jobs;
  std::size_t rows = 0;
  while (!queue_.empty() && (jobs.empty() || (&queue_.front()->model == &jobs.front()->model &&
                                              rows + queue_.front()->examples.size() <= kPredictionBatch))) {
    rows += jobs.emplace_back(queue_.front())->examples.size();
    queue_.pop_front();
  }
  queued_rows -= static_cast<std::int64_t>(rows);
  ++batches;
  return jobs;
}

void Batcher::run(std::span<Job* const> jobs) {
  ServedModel& model = jobs.front()->model;
  try {
    std::unique_lock lock(model.mutex);
    if (model.spare_passes.empty())
      model.spare_passes.push_back(std::make_unique<ForwardPass>(model.state->inference));
    std::unique_ptr<ForwardPass> pass = std::move(model.spare_passes.back());
    model.spare_passes.pop_back();
    lock.unlock();
    std::vector<Example> examples;
    for (const Job* job : jobs) examples.insert(examples.end(), job->examples.begin(), job->examples.end());
    const HostThreadsScope alone(1);
    auto next = jobs.begin();
    bool has_grown_large = false;
    for (std::size_t first = 0; first < examples.size(); first += kPredictionBatch) {
      const auto some =
          std::span(examples).subspan(first, std::min(kPredictionBatch, examples.size() - first));
      std::size_t words = 0;
      for (const Example example : some) words += example.words().size();
      has_grown_large = has_grown_large || words > kMostKeptWords;
      for (const float value : pass->predict(some)) {
        (*next)->predictions.push_back(value);
        if ((*next)->predictions.size() == (*next)->examples.size()) ++next;
      }
    }
    if (has_grown_large) return;
    lock.lock();
    model.spare_passes.push_back(std::move(pass));
  } catch (const std::exception&) {
    for (Job* job : jobs) job->error = std::current_exception();
  }
}

}  // namespace holdall::detail
