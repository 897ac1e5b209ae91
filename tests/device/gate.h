#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <thread>

#include "holdall/device/stream.h"

namespace holdall::test {

/// Holds a stream up until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.enqueue([opened = opened_.get_future().share(), is_reached = is_reached_] {
      *is_reached = true;
      opened.wait();
    });
  }

  /// For a fork, which would leave the child a lock of the sanitizer's if the stream's thread were still
  /// busy.
  void wait_until_reached() const {
    while (!*is_reached_) std::this_thread::yield();
  }

  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
  std::shared_ptr<std::atomic<bool>> is_reached_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace holdall::test
