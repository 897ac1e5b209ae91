// Internal: a stream on the CPU, which is a queue and a thread.
#pragma once

#include <atomic>
#include <memory>

#include "holdall/device/cpu/mark.h"

namespace holdall::detail {

/// The thread starts with the first work. In a forked child the stream starts again, empty.
class CpuStream final : public NativeStream {
 public:
  CpuStream();
  ~CpuStream() override;
  CpuStream(const CpuStream&) = delete;
  CpuStream& operator=(const CpuStream&) = delete;

  void enqueue(std::function<void()> work) override;
  bool query() override;
  bool synchronize(Timeout timeout) override;

  /// Reaches the mark after the work queued so far: on the caller's thread, if there is none.
  void place(std::shared_ptr<Mark> mark);
  /// Does what the destructor would, for a stream that outlives its users: waits for the work queued so far,
  /// and logs an error that nobody has seen.
  void finish();

 private:
  class Queue;
  Queue& queue();

  std::atomic<Queue*> queue_;
};

}  // namespace holdall::detail
