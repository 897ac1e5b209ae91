#pragma once

#include <future>

#include "holdall/device/stream.h"

namespace holdall::test {

/// Holds a stream up until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.enqueue([opened = opened_.get_future().share()] { opened.wait(); });
  }

  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

}  // namespace holdall::test
