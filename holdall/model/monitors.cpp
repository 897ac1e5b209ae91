#include "holdall/model/monitors.h"

#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/io/file.h"
#include "holdall/monitoring/benchmark_params_reporter.h"
#include "holdall/monitoring/recorder.h"
#include "holdall/monitoring/reporters.h"

namespace holdall::detail {
namespace {

bool wants_stats(const StatsOptions& stats) {
  return stats.log || !stats.jsonl.empty() || !stats.prometheus.empty() || !stats.trace.empty();
}

StepWindow window_of(const CaptureOptions& options) {
  return {options.first_step, options.steps, options.every};
}

void check_options(const MonitorOptions& options) {
  if (!wants_stats(options.stats) && options.stats.interval != StatsOptions{}.interval)
    fail("monitor.stats.interval needs one of monitor.stats.log, jsonl, prometheus and trace");
  for (const auto& [name, capture] : {std::pair("record", options.record), {"params", options.params}}) {
    if (capture.path.empty() && capture != CaptureOptions{})
      fail("the other settings of monitor.{0} need monitor.{0}.path", name);
  }
  std::map<std::filesystem::path, const char*> keys;
  for (const auto& [key, path] : {std::pair("stats.jsonl", options.stats.jsonl),
                                  {"stats.prometheus", options.stats.prometheus},
                                  {"stats.trace", options.stats.trace},
                                  {"record.path", options.record.path},
                                  {"params.path", options.params.path}}) {
    std::error_code ignored;
    if (path.empty() || std::filesystem::is_other(path, ignored)) continue;
    const auto [other, is_new] = keys.emplace(std::filesystem::absolute(path).lexically_normal(), key);
    if (!is_new) fail("monitor.{} and monitor.{} are both {}", other->second, key, display(path));
  }
}

}  // namespace

Monitors::Monitors(const MonitorOptions& options) {
  check_options(options);
  const auto& [interval, to_log, jsonl, prometheus, trace] = options.stats;
  if (to_log) stats.push_back(std::make_shared<LogReporter>(interval));
  if (!jsonl.empty()) stats.push_back(std::make_shared<JsonLinesReporter>(jsonl, interval));
  if (!prometheus.empty()) stats.push_back(std::make_shared<PrometheusReporter>(prometheus, interval));
  if (!trace.empty()) stats.push_back(std::make_shared<PerfettoReporter>(trace, interval));
  if (!options.record.path.empty()) {
    const std::shared_ptr<InputConsumer> recorder = std::make_shared<Recorder>(options.record.path);
    capturing.push_back(std::make_shared<InputMultiplexer>(std::vector{recorder}, window_of(options.record)));
  }
  if (!options.params.path.empty())
    capturing.push_back(
        std::make_shared<BenchmarkParamsReporter>(options.params.path, window_of(options.params)));
}

void warn_of_idle_monitors(const MonitorOptions& options, std::int64_t steps) {
  const auto check = [&](bool is_on, const char* key, std::int64_t first_step) {
    if (!is_on || first_step <= steps) return;
    log(LogLevel::warning, fmt::format("monitor.{} is {}, but there were only {} steps, so it saw none", key,
                                       first_step, steps));
  };
  check(wants_stats(options.stats), "stats.interval", options.stats.interval);
  check(!options.record.path.empty(), "record.first_step", options.record.first_step);
  check(!options.params.path.empty(), "params.first_step", options.params.first_step);
}

}  // namespace holdall::detail
