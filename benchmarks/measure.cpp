#include "benchmarks/measure.h"

#include <algorithm>
#include <chrono>

#include "benchmarks/floor.h"
#include "holdall/base/memory.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/embedding/embedding_tables.h"

namespace holdall::bench {
namespace {

using Clock = std::chrono::steady_clock;

// Enough that a step does not find the last step's rows in the cache.
constexpr int kBatches = 8;
constexpr std::size_t kFewestRounds = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::vector<FloorRows> distinct_rows(const Workload& workload, const GeneratedBatch& batch,
                                     EmbeddingTables& tables) {
  std::vector<FloorRows> groups;
  for (std::size_t table = 0; table < workload.tables.size(); ++table) {
    std::vector<std::int64_t> ids(batch.indices.begin() + batch.offsets[table * workload.batch],
                                  batch.indices.begin() + batch.offsets[(table + 1) * workload.batch]);
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    const std::span<std::byte> weights = tables.weights(table);
    const std::size_t row_bytes = weights.size() / workload.tables[table].rows;
    if (groups.empty() || groups.back().row_bytes != row_bytes) groups.push_back({row_bytes, {}});
    for (const std::int64_t id : ids) groups.back().rows.push_back(&weights[id * row_bytes]);
  }
  return groups;
}

}  // namespace

Measurement measure(const Workload& workload, const MeasureOptions& options) {
  std::vector<Table> specs;
  specs.reserve(workload.tables.size());
  for (const TableShape& shape : workload.tables) {
    specs.push_back({.rows = shape.rows, .dim = shape.dim, .precision = options.precision});
  }
  EmbeddingTables tables(specs, options.optimizer,
                         {.stochastic_rounding = options.stochastic_rounding, .seed = options.seed});
  // State is allocated as it is first touched. Touching it all makes the memory figure the worst case.
  for (std::size_t table = 0; table < specs.size(); ++table) {
    for (const std::span<float> state : tables.optimizer_state(table)) std::ranges::fill(state, 0.0F);
  }

  std::vector<GeneratedBatch> batches(kBatches);
  std::vector<std::vector<FloorRows>> floors(kBatches);
  detail::parallel_for(kBatches, [&](std::int64_t index) {
    batches[index] = generate_batch(workload, detail::random_bits(options.seed, index));
    floors[index] = distinct_rows(workload, batches[index], tables);
  });
  const detail::Scratch<float> output(workload.batch * tables.output_dim());
  const detail::Scratch<float> gradient(output.size());
  detail::RandomStream random(options.seed);
  for (float& value : gradient.span()) value = random.symmetric(0.01F);

  // Each returns the mean over the batches.
  const auto time_floor = [&] {
    const auto start = Clock::now();
    for (const auto& rows : floors) floor_step(rows, output.span(), gradient.span());
    return milliseconds_since(start) / kBatches;
  };
  const auto time_steps = [&] {
    double forward = 0;
    const auto start = Clock::now();
    for (const GeneratedBatch& batch : batches) {
      const auto forward_start = Clock::now();
      tables.forward({batch.indices, batch.offsets}, output.span());
      forward += milliseconds_since(forward_start);
      tables.backward(gradient.span());
    }
    return std::pair(forward / kBatches, milliseconds_since(start) / kBatches);
  };

  std::vector<double> floor_ms;
  std::vector<double> forward_ms;
  std::vector<double> step_ms;
  std::vector<double> ratios;
  std::vector<double> speed_ups;
  std::vector<double> floor_speed_ups;
  const int threads = get_num_threads();
  const auto start = Clock::now();
  while (step_ms.size() < kFewestRounds || milliseconds_since(start) < options.seconds * 1000) {
    // Every contender warms up before its turn, so that none pays for what another left in the caches.
    time_floor();
    floor_ms.push_back(time_floor());
    time_steps();
    const auto [forward, step] = time_steps();
    forward_ms.push_back(forward);
    step_ms.push_back(step);
    ratios.push_back(step / floor_ms.back());
    if (!options.scaling) continue;
    set_num_threads(1);
    time_steps();
    speed_ups.push_back(time_steps().second / step);
    time_floor();
    floor_speed_ups.push_back(time_floor() / floor_ms.back());
    set_num_threads(threads);
  }

  Measurement result{.forward_ms = median(forward_ms),
                     .backward_ms = median(step_ms) - median(forward_ms),
                     .step_ms = median(step_ms),
                     .floor_ms = median(floor_ms),
                     .ratio_to_floor = median(ratios),
                     .speed_up = median(speed_ups),
                     .floor_speed_up = median(floor_speed_ups),
                     .table_bytes = tables.memory_bytes(),
                     .resident_bytes = detail::resident_bytes()};
  for (int index = 0; index < kBatches; ++index) {
    result.ids_per_step += static_cast<double>(batches[index].indices.size()) / kBatches;
    for (const FloorRows& group : floors[index]) {
      result.distinct_rows_per_step += static_cast<double>(group.rows.size()) / kBatches;
    }
  }
  return result;
}

}  // namespace holdall::bench
