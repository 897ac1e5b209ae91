// The shapes that `holdall bench` runs, and batches for them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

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

struct GeneratedBatch {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
};

std::vector<Workload> standard_workloads();

/// A JSON file with one workload, or with several under "workloads".
std::vector<Workload> read_workloads(const std::filesystem::path& path);

GeneratedBatch generate_batch(const Workload& workload, std::uint64_t seed);

}  // namespace holdall::bench
