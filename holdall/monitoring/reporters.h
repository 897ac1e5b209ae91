// The ready-made stats reporters. See docs/monitoring.md for their formats.
//
// In a path, `{rank}` stands for this process's rank. A reporter replaces an earlier file of its own kind,
// and refuses any other. Files lag by up to a second while steps go on, and `flush` brings them up to date.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "holdall/monitoring/stats_reporter.h"

namespace holdall {

inline constexpr std::int64_t kDefaultStatsInterval = 100;

/// One line in Holdall's log for each report, with the tables added up. Lines lag by up to 0.1 s.
class LogReporter final : public StatsReporter {
 public:
  explicit LogReporter(std::int64_t interval = kDefaultStatsInterval);

 private:
  void report(const StepStats& stats) override;
  void write_out() override;

  std::vector<StepStats> waiting_;
  std::chrono::steady_clock::time_point next_burst_;
};

/// One JSON object for each report.
class JsonLinesReporter final : public StatsReporter {
 public:
  explicit JsonLinesReporter(const std::filesystem::path& path,
                             std::int64_t interval = kDefaultStatsInterval);
  ~JsonLinesReporter() override;

 private:
  void report(const StepStats& stats) override;
  void write_out() override;

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// Prometheus's text format, in a file that is replaced whole, as node_exporter's textfile collector wants.
class PrometheusReporter final : public StatsReporter {
 public:
  explicit PrometheusReporter(const std::filesystem::path& path,
                              std::int64_t interval = kDefaultStatsInterval);
  ~PrometheusReporter() override;

 private:
  void report(const StepStats& stats) override;
  void write_out() override;

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// A trace in the JSON form that Perfetto and Chromium open.
class PerfettoReporter final : public StatsReporter {
 public:
  explicit PerfettoReporter(const std::filesystem::path& path, std::int64_t interval = kDefaultStatsInterval);
  ~PerfettoReporter() override;

 private:
  void report(const StepStats& stats) override;
  void write_out() override;

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace holdall
