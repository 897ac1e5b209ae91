#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

#include "holdall/data/progress.h"

namespace holdall::cli {

/// A line at the bottom of standard error, drawn only if that is a terminal. Any thread may log through it.
class ProgressBar {
 public:
  ProgressBar();
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  ProgressHandler handler();
  /// Prints a line of the log in its place.
  void print(std::string_view line);
  void clear();
  void hide() { enabled_ = false; }

 private:
  using Clock = std::chrono::steady_clock;
  void draw(const Progress& progress);
  void erase();

  std::mutex mutex_;
  bool enabled_;
  bool visible_ = false;
  std::string stage_;
  Clock::time_point stage_start_;
  Clock::time_point last_drawn_;
};

}  // namespace holdall::cli
