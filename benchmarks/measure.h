// Timing the operator beside the memory floor.
#pragma once

#include <cstddef>
#include <cstdint>

#include "benchmarks/workload.h"
#include "holdall/base/dtype.h"
#include "holdall/embedding/optimizer.h"

namespace holdall::bench {

struct MeasureOptions {
  Optimizer optimizer;
  Precision precision = Precision::fp32;
  bool stochastic_rounding = true;
  double seconds = 2;
  /// Also time the step on one thread.
  bool scaling = false;
  std::uint64_t seed = 0;
};

/// Times are for one step. All figures are medians over rounds in which the contenders take turns.
struct Measurement {
  double forward_ms = 0;
  double backward_ms = 0;
  double step_ms = 0;
  double floor_ms = 0;
  /// The ratios are taken within each round, where the machine's load is about the same for both sides.
  double ratio_to_floor = 0;
  double speed_up = 0;
  double floor_speed_up = 0;
  double ids_per_step = 0;
  double distinct_rows_per_step = 0;
  std::size_t table_bytes = 0;
  /// The whole process, including the benchmark's batches, output and gradient.
  std::size_t resident_bytes = 0;
};

Measurement measure(const Workload& workload, const MeasureOptions& options);

}  // namespace holdall::bench
