#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace holdall {

struct Progress {
  /// Such as "reading train.csv" or "epoch 3".
  std::string_view stage;
  /// From 0 to 1, or negative if the end is unknown.
  double share = -1;
  std::int64_t rows = 0;
};

/// Called often, on the calling thread. To stop the work, throw from it.
using ProgressHandler = std::function<void(const Progress&)>;

}  // namespace holdall
