#include "holdall/model/training/monitors.h"

#include <algorithm>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/rank.h"
#include "holdall/io/file.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/monitoring/benchmark_params_reporter.h"
#include "holdall/monitoring/recorder.h"
#include "holdall/monitoring/reporters.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

bool wants_stats(const StatsOptions& stats) {
  return stats.log || !stats.jsonl.empty() || !stats.prometheus.empty() || !stats.trace.empty();
}

StepWindow window_of(const CaptureOptions& options) {
  return {options.first_step, options.steps, options.every};
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return whole.has_filename() ? whole : whole.parent_path();
}

// By key, without pipes and devices.
std::vector<std::pair<const char*, fs::path>> files_of(const MonitorOptions& options) {
  std::vector<std::pair<const char*, fs::path>> files;
  for (const auto& [key, path] : {std::pair("stats.jsonl", options.stats.jsonl),
                                  {"stats.prometheus", options.stats.prometheus},
                                  {"stats.trace", options.stats.trace},
                                  {"record.path", options.record.path},
                                  {"params.path", options.params.path}}) {
    std::error_code ignored;
    if (!path.empty() && !fs::is_other(path, ignored) && !resolved(path).empty())
      files.emplace_back(key, resolved(path));
  }
  return files;
}

void check_options(const MonitorOptions& options) {
  if (!wants_stats(options.stats) && options.stats.interval != StatsOptions{}.interval)
    fail("monitor.stats.interval needs one of monitor.stats.log, jsonl, prometheus and trace");
  for (const auto& [name, capture] : {std::pair("record", options.record), {"params", options.params}}) {
    if (capture.path.empty() && capture != CaptureOptions{})
      fail("the other settings of monitor.{0} need monitor.{0}.path", name);
  }
  std::map<fs::path, const char*> keys;
  for (const auto& [key, path] : files_of(options)) {
    const auto [other, is_new] = keys.emplace(path, key);
    if (!is_new) fail("monitor.{} and monitor.{} are both {}", other->second, key, display(path));
  }
}

}  // namespace

void Monitors::check(const MonitorOptions& options) {
  check_options(options);
  for (const auto& [path, kind] : {std::pair(options.stats.jsonl, OutputKind::stats),
                                   {options.stats.prometheus, OutputKind::metrics},
                                   {options.stats.trace, OutputKind::trace},
                                   {options.record.path, OutputKind::recording},
                                   {options.params.path, OutputKind::params}}) {
    if (!path.empty()) check_output(path_of_rank(path), kind);
  }
}

Monitors::Monitors(const MonitorOptions& options) {
  check(options);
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

MonitorOptions monitors_of_rank(MonitorOptions options, int rank) {
  if (rank == 0) return options;
  static constexpr std::string_view kRank = "{rank}";
  const auto is_shared = [](const std::string& path) { return path.find(kRank) == std::string::npos; };
  for (std::string* path : {&options.stats.jsonl, &options.stats.prometheus, &options.stats.trace}) {
    if (is_shared(*path)) path->clear();
  }
  if (!wants_stats(options.stats)) options.stats = {};
  for (CaptureOptions* capture : {&options.record, &options.params}) {
    if (is_shared(capture->path)) *capture = {};
  }
  // Without a launcher, the monitors would each take themselves for rank 0.
  if (rank_from_environment().rank != 0) return options;
  for (std::string* path : {&options.stats.jsonl, &options.stats.prometheus, &options.stats.trace,
                            &options.record.path, &options.params.path}) {
    for (std::size_t at = path->find(kRank); at != std::string::npos; at = path->find(kRank))
      path->replace(at, kRank.size(), std::to_string(rank));
  }
  return options;
}

void check_monitor_paths(const MonitorOptions& options, const fs::path& folder) {
  const fs::path model = resolved(folder);
  for (const auto& [key, path] : files_of(options)) {
    const auto [in_path, in_model] = std::ranges::mismatch(path, model);
    if (in_path == path.end() || (in_model == model.end() && is_model_file(in_path->string())))
      fail("monitor.{} is {}, where the model is to be saved; choose another name", key, display(path));
  }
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
