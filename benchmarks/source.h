// From the arguments of `holdall bench` to traffic.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmarks/traffic.h"

namespace holdall::bench {

struct Source {
  std::string name;
  /// Takes a seed. The batches are made late, as those of all sources might not fit in memory together.
  std::function<Traffic(std::uint64_t)> traffic;
};

/// A request is a standard workload's name, "all", or a file of workloads, parameters or recorded batches.
std::vector<Source> open_sources(const std::vector<std::string>& requests);

}  // namespace holdall::bench
