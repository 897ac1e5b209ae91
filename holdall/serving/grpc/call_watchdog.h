// Internal: a time limit for gRPC's blocking reads and writes, which have none but the client's.
#pragma once

#include <grpcpp/server_context.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

class CallWatchdog {
 public:
  explicit CallWatchdog(double seconds)
      : limit_(seconds), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// Runs `transfer`, and returns false if it had to cancel the call.
  template <class Transfer>
  bool guard(grpc::ServerContext& context, const Transfer& transfer) {
    std::unique_lock lock(mutex_);
    const auto own = waits_.insert(waits_.end(), {&context, std::chrono::steady_clock::now()});
    lock.unlock();
    transfer();
    lock.lock();
    const bool is_in_time = !own->is_cancelled;
    waits_.erase(own);
    return is_in_time;
  }

  /// Makes room for another call. False if none has waited long for its client.
  bool cancel_one_stalled() {
    const std::scoped_lock lock(mutex_);
    const auto oldest = std::ranges::find(waits_, false, &Wait::is_cancelled);
    return oldest != waits_.end() && oldest->cancel_after(kStalledAfter);
  }

 private:
  struct Wait {
    bool cancel_after(std::chrono::duration<double> limit) {
      if (is_cancelled || std::chrono::steady_clock::now() - start < limit) return false;
      is_cancelled = true;
      context->TryCancel();
      return true;
    }

    grpc::ServerContext* context = nullptr;
    std::chrono::steady_clock::time_point start;
    bool is_cancelled = false;
  };

  void watch(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(100),
                             [&] { return stop.stop_requested(); })) {
      for (Wait& wait : waits_) wait.cancel_after(limit_);
    }
  }

  const std::chrono::duration<double> limit_;
  std::mutex mutex_;
  /// The oldest first.
  std::list<Wait> waits_;
  std::jthread thread_;
};

}  // namespace holdall::detail
