#include "holdall/distributed/local/local_transport.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/distributed/native_transport.h"

namespace holdall::detail {
namespace {

class ThreadTransfer;

struct ThreadJob {
  int size = 0;
  /// Under the lock of the jobs that are gathering.
  std::set<int> joined;

  std::mutex mutex;
  /// By sender, receiver and lane: sends that wait for a receive, or the reverse.
  std::map<std::tuple<int, int, distributed::Lane>, std::deque<ThreadTransfer*>> waiting;
};

class ThreadTransfer final : public distributed::Transfer {
 public:
  ThreadTransfer(std::shared_ptr<ThreadJob> job, std::tuple<int, int, distributed::Lane> route,
                 std::span<const std::byte> source, std::span<std::byte> target)
      : job_(std::move(job)), source_(source), target_(target) {
    const std::scoped_lock lock(job_->mutex);
    queue_ = &job_->waiting[route];
    if (queue_->empty() || queue_->front()->source_.empty() == source.empty()) {
      queue_->push_back(this);
      return;
    }
    ThreadTransfer& other = *queue_->front();
    queue_->pop_front();
    const auto from = source.empty() ? other.source_ : source;
    const auto to = source.empty() ? target : other.target_;
    std::memcpy(to.data(), from.data(), std::min(from.size(), to.size()));
    is_done_ = other.is_done_ = true;
    other.changed_.notify_all();
  }

  ~ThreadTransfer() override {
    const std::scoped_lock lock(job_->mutex);
    std::erase(*queue_, this);
  }

  void wait(std::chrono::milliseconds limit) override {
    std::unique_lock lock(job_->mutex);
    changed_.wait_for(lock, limit, [&] { return is_done_ || is_interrupted_; });
    if (!is_done_) throw Error("the transfer did not complete");
  }

  void interrupt() override {
    const std::scoped_lock lock(job_->mutex);
    is_interrupted_ = true;
    changed_.notify_all();
  }

 private:
  std::shared_ptr<ThreadJob> job_;
  std::deque<ThreadTransfer*>* queue_;
  /// One of the two is empty.
  std::span<const std::byte> source_;
  std::span<std::byte> target_;
  std::condition_variable changed_;
  bool is_done_ = false;
  bool is_interrupted_ = false;
};

class ThreadTransport final : public NativeTransport {
 public:
  ThreadTransport(std::shared_ptr<ThreadJob> job, int rank) : job_(std::move(job)), rank_(rank) {}

  int rank() const override { return rank_; }
  int size() const override { return job_->size; }

  std::unique_ptr<distributed::Transfer> send(int peer, distributed::Lane lane,
                                              std::span<const std::byte> bytes) override {
    return std::make_unique<ThreadTransfer>(job_, route(rank_, peer, lane), bytes, std::span<std::byte>());
  }

  std::unique_ptr<distributed::Transfer> receive(int peer, distributed::Lane lane,
                                                 std::span<std::byte> bytes) override {
    return std::make_unique<ThreadTransfer>(job_, route(peer, rank_, lane), std::span<const std::byte>(),
                                            bytes);
  }

 private:
  // A rank's frames share one queue.
  static std::tuple<int, int, distributed::Lane> route(int sender, int receiver, distributed::Lane lane) {
    return {lane == distributed::Lane::frames ? kAnyPeer : sender, receiver, lane};
  }

  std::shared_ptr<ThreadJob> job_;
  int rank_;
};

}  // namespace

std::unique_ptr<distributed::Transport> connect_threads(const distributed::BackendRequest& request) {
  if (request.size <= 1 && request.rank <= 0) return nullptr;
  if (request.size < 0 || request.rank < 0)
    fail("each thread of a local job must give both its rank and the world size");
  static std::mutex mutex;
  static std::condition_variable arrived;
  static std::map<std::string, std::shared_ptr<ThreadJob>> gathering;
  std::unique_lock lock(mutex);
  std::shared_ptr<ThreadJob>& entry = gathering[request.init_method];
  if (!entry || entry->joined.empty()) {
    entry = std::make_shared<ThreadJob>();
    entry->size = request.size;
  }
  const std::shared_ptr<ThreadJob> job = entry;
  if (job->size != request.size)
    fail("rank {} has a world size of {}, and another of {}", request.rank, request.size, job->size);
  if (!job->joined.insert(request.rank).second) fail("two threads say that they are rank {}", request.rank);
  const auto is_whole = [&] { return std::ssize(job->joined) == job->size; };
  if (is_whole()) gathering.erase(request.init_method);
  arrived.notify_all();
  if (arrived.wait_for(lock, request.timeout, is_whole))
    return std::make_unique<ThreadTransport>(job, request.rank);
  std::vector<int> missing;
  for (int rank = 0; rank < job->size; ++rank) {
    if (!job->joined.contains(rank)) missing.push_back(rank);
  }
  job->joined.erase(request.rank);
  fail<TimeoutError>(
      "timed out waiting for {} to join; the ranks of the local back end are threads of one process",
      format_ranks(missing));
}

}  // namespace holdall::detail
