#include <fmt/core.h>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/monitoring/report_text.h"
#include "holdall/monitoring/reporters.h"

namespace holdall {
namespace {

std::string line_of(const StepStats& stats) {
  using detail::format_count;
  using detail::total;
  const OperatorInfo& info = *stats.info;
  std::string line = info.name.empty() ? "" : detail::printable(info.name) + ' ';
  line += fmt::format("step {}: forward {:.3f} ms, ", stats.step, stats.forward.milliseconds);
  if (const auto backward_ms = stats.backward_ms()) line += fmt::format("backward {:.3f} ms, ", *backward_ms);
  line += format_count(total(stats.ids)) + " ids, ";
  if (!stats.distinct_rows.empty()) line += format_count(total(stats.distinct_rows)) + " distinct rows, ";
  line += format_count(total(stats.bad_ids)) + " bad ids, ";
  line += detail::format_bytes(
      std::accumulate(info.memory_bytes.begin(), info.memory_bytes.end(), std::size_t{0}));
  return line;
}

}  // namespace

LogReporter::LogReporter(std::int64_t interval) : StatsReporter(interval, "the log reporter") {}

// A step pushes the logging code out of the caches, so lines cost several times less in a burst.
void LogReporter::report(const StepStats& stats) {
  waiting_.push_back(stats);
  if (std::chrono::steady_clock::now() >= next_burst_) write_out();
}

void LogReporter::write_out() {
  for (const StepStats& stats : std::exchange(waiting_, {})) log(LogLevel::info, line_of(stats));
  next_burst_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
}

}  // namespace holdall
