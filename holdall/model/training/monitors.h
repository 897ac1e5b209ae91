// Internal: the monitors that the settings ask for.
#pragma once

#include <memory>
#include <vector>

#include "holdall/embedding/observer.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

struct Monitors {
  /// Throws what the constructor would, and changes no file.
  static void check(const MonitorOptions& options);

  /// Opens their files. Throws ValueError for settings that would have no effect or would lose a file.
  explicit Monitors(const MonitorOptions& options);

  std::vector<std::shared_ptr<Observer>> stats;
  /// The recorder's multiplexer and the benchmark-parameters reporter.
  std::vector<std::shared_ptr<Observer>> capturing;
};

/// A file whose path has no `{rank}` is written by rank 0 alone.
MonitorOptions monitors_of_rank(MonitorOptions options, int rank);

/// Throws ValueError if a monitor's file would keep the model from being saved in `folder`.
void check_monitor_paths(const MonitorOptions& options, const std::filesystem::path& folder);

/// Warns of each monitor whose first step came after the last of `steps`.
void warn_of_idle_monitors(const MonitorOptions& options, std::int64_t steps);

}  // namespace holdall::detail
