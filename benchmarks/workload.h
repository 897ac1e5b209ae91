// The shapes that `holdall bench` runs, and batches for them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "benchmarks/traffic.h"

namespace holdall::bench {

struct TableShape {
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  /// Ids in each bag, or their mean if the workload is ragged.
  double bag = 1;
};

struct Workload {
  std::string name;
  std::vector<TableShape> tables;
  std::int64_t batch = 0;
  bool ragged = false;
  /// The exponent of the ids' distribution; 0 is uniform.
  double zipf = 0;
};

std::vector<Workload> standard_workloads();

/// Whether JSON text is a benchmark-parameters file, and not workloads.
bool holds_params(const std::string& text);

/// JSON with one workload, which gets `name`, or with several under "workloads". `source` is for messages.
/// Only one that is to run has a limit on its batch.
std::vector<Workload> parse_workloads(const std::string& text, const std::string& source,
                                      const std::string& name, bool is_to_run = true);

Traffic generate(const Workload& workload, std::uint64_t seed);

}  // namespace holdall::bench
