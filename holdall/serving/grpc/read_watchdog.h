// Internal: a time limit for gRPC's blocking reads, which have none but the client's.
#pragma once

#include <grpcpp/server_context.h>

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace holdall::detail {

class ReadWatchdog {
 public:
  explicit ReadWatchdog(double seconds)
      : limit_(seconds), thread_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// Runs `read`, and returns false if it had to cancel the call.
  template <class Read>
  bool guard(grpc::ServerContext& context, const Read& read) {
    std::unique_lock lock(mutex_);
    const auto own = reads_.insert(reads_.end(), {&context, std::chrono::steady_clock::now()});
    lock.unlock();
    read();
    lock.lock();
    const bool is_in_time = !own->is_cancelled;
    reads_.erase(own);
    return is_in_time;
  }

 private:
  struct Reading {
    grpc::ServerContext* context = nullptr;
    std::chrono::steady_clock::time_point start;
    bool is_cancelled = false;
  };

  void watch(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex_);
    while (!stopped.wait_for(lock, stop, std::chrono::milliseconds(100),
                             [&] { return stop.stop_requested(); })) {
      for (Reading& reading : reads_) {
        if (reading.is_cancelled || std::chrono::steady_clock::now() - reading.start < limit_) continue;
        reading.is_cancelled = true;
        reading.context->TryCancel();
      }
    }
  }

  const std::chrono::duration<double> limit_;
  std::mutex mutex_;
  std::list<Reading> reads_;
  std::jthread thread_;
};

}  // namespace holdall::detail
