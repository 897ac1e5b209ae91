#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "holdall/base/text.h"
#include "holdall/base/unicode.h"

namespace holdall::cli {
namespace {

bool is_smart_terminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0 ? size.ws_col : 80;
}

// The end of a path says more than its start.
std::string last_bytes(std::string_view text, std::size_t count) {
  if (text.size() <= count) return std::string(text);
  text.remove_prefix(text.size() - count);
  while (!text.empty() && !detail::first_code_point(text)) text.remove_prefix(1);
  return std::string(text);
}

}  // namespace

ProgressBar::ProgressBar() : enabled_(is_smart_terminal()) {}

ProgressHandler ProgressBar::handler() {
  if (!enabled_) return {};
  return [this](const Progress& progress) { draw(progress); };
}

void ProgressBar::draw(const Progress& progress) {
  const std::scoped_lock lock(mutex_);
  const auto now = Clock::now();
  if (progress.stage != stage_) {
    stage_ = progress.stage;
    stage_start_ = now;
  } else if (now - last_drawn_ < std::chrono::milliseconds(100)) {
    return;
  }
  last_drawn_ = now;
  std::string line = fmt::format(" {} rows", detail::format_count(progress.rows));
  if (progress.share >= 0) {
    constexpr int kWidth = 20;
    const double share = std::min(progress.share, 1.0);
    const double seconds = std::chrono::duration<double>(now - stage_start_).count();
    line = fmt::format(" [{:<{}}] {:3.0f}%{}", std::string(static_cast<int>(share * kWidth), '#'), kWidth,
                       100 * share, line);
    if (seconds > 1 && share > 0) line += fmt::format(", {:.0f} s left", seconds * (1 - share) / share);
  }
  // A line that wraps could not be erased.
  line = last_bytes(stage_ + line, terminal_columns() - 1);
  std::fputs(('\r' + line + "\x1b[K").c_str(), stderr);
  visible_ = true;
}

void ProgressBar::print(std::string_view line) {
  const std::scoped_lock lock(mutex_);
  erase();
  std::fputs((std::string(line) + '\n').c_str(), stderr);
}

void ProgressBar::clear() {
  const std::scoped_lock lock(mutex_);
  erase();
}

void ProgressBar::erase() {
  if (visible_) std::fputs("\r\x1b[K", stderr);
  visible_ = false;
}

}  // namespace holdall::cli
