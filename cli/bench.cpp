#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "benchmarks/measure.h"
#include "benchmarks/source.h"
#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/simd.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/model/defaults.h"
#include "holdall/model/training/monitors.h"

namespace holdall::cli {
namespace {

double seconds_of(const Invocation& invocation) {
  if (!invocation.has("--seconds")) return bench::MeasureOptions{}.seconds;
  try {
    const double seconds =
        config::Codec<double>::decode(config::Codec<double>::parse(invocation.one("--seconds")));
    if (seconds < 0 || seconds > 3600) detail::fail("must be from 0 to 3600");
    return seconds;
  } catch (const ValueError& error) {
    detail::fail("--seconds: {}", error.what());
  }
}

std::string precision_of(const bench::Traffic& traffic) {
  const Precision first = traffic.tables.front().precision;
  const bool is_common =
      std::ranges::count(traffic.tables, first, &Table::precision) == std::ssize(traffic.tables);
  return std::string(is_common ? name_of(first) : "mixed");
}

int batch_size_of(const bench::Traffic& traffic) {
  const std::size_t features = std::max(traffic.options.feature_tables.size(), traffic.tables.size());
  return static_cast<int>(std::max<std::size_t>(1, traffic.batches.front().view().offsets.size() / features));
}

double distinct_share(const bench::Measurement& result) {
  return result.ids_per_step > 0 ? result.distinct_rows_per_step / result.ids_per_step : 0;
}

Json result_json(const std::string& name, const bench::Traffic& traffic, const bench::MeasureOptions& options,
                 const bench::Measurement& result) {
  Json json = {{"workload", name},
               {"optimizer", name_of(options.optimizer.kind)},
               {"precision", precision_of(traffic)},
               {"batches", traffic.batches.size()},
               {"forward_ms", result.forward_ms},
               {"backward_ms", result.backward_ms},
               {"step_ms", result.step_ms},
               {"floor_ms", result.floor_ms},
               {"ratio_to_floor", result.ratio_to_floor},
               {"ids_per_step", result.ids_per_step},
               {"distinct_rows_per_step", result.distinct_rows_per_step},
               {"distinct_share", distinct_share(result)},
               {"table_bytes", result.table_bytes},
               {"resident_bytes", result.resident_bytes}};
  if (options.scaling)
    json.update({{"speed_up", result.speed_up}, {"floor_speed_up", result.floor_speed_up}});
  if (options.cores != 0)
    json.update({{"serial_share", result.serial_share}, {"projected_speed_up", result.projected_speed_up}});
  if (result.stats_overhead) json["stats_overhead"] = *result.stats_overhead;
  return json;
}

std::vector<std::string> header_row(const bench::MeasureOptions& options) {
  std::vector<std::string> row = {"workload", "optimizer", "precision",  "forward ms", "backward ms",
                                  "step ms",  "floor ms",  "step/floor", "distinct",   "memory"};
  if (options.scaling) row.emplace_back("speed-up over 1 thread");
  if (options.cores != 0)
    row.insert(row.end(), {"serial", fmt::format("projected on {} cores", options.cores)});
  if (!options.stats.empty()) row.emplace_back("cost of stats");
  return row;
}

std::vector<std::string> result_row(const std::string& name, const bench::Traffic& traffic,
                                    const bench::MeasureOptions& options, const bench::Measurement& result) {
  const auto time = [](double value) { return fmt::format("{:.{}f}", value, value < 1 ? 3 : 2); };
  const double overhead =
      static_cast<double>(result.resident_bytes) / static_cast<double>(result.table_bytes) - 1;
  std::vector<std::string> row = {
      name, std::string(name_of(options.optimizer.kind)), precision_of(traffic), time(result.forward_ms),
      time(result.backward_ms), time(result.step_ms), time(result.floor_ms),
      fmt::format("{:.2f}", result.ratio_to_floor), fmt::format("{:.1f}%", 100 * distinct_share(result)),
      // Beside small tables, the program's own memory says nothing about the operator.
      detail::format_bytes(result.table_bytes) +
          (overhead < 1 ? fmt::format(" {:+.1f}%", 100 * overhead) : "")};
  if (options.scaling)
    row.push_back(fmt::format("{:.2f} (floor {:.2f})", result.speed_up, result.floor_speed_up));
  if (options.cores != 0) {
    row.insert(row.end(), {fmt::format("{:.2f}%", 100 * result.serial_share),
                           fmt::format("{:.1f}", result.projected_speed_up)});
  }
  if (result.stats_overhead) row.push_back(fmt::format("{:+.2f}%", 100 * *result.stats_overhead));
  return row;
}

void run_bench(Invocation& invocation) {
  detail::ProgramSettings settings = invocation.config.values();
  const auto is_set = [&](const char* key) { return invocation.config.entry(key).origin != "default"; };
  const std::vector<bench::Source> sources = bench::open_sources(invocation.all("WORKLOAD"));
  std::vector<OptimizerKind> kinds = {OptimizerKind::sgd, OptimizerKind::rowwise_adagrad};
  if (is_set("sparse.optimizer")) kinds = {settings.sparse.optimizer};
  settings.sparse.learning_rate = settings.sparse.learning_rate.value_or(Optimizer{}.learning_rate);
  const bool captures = !settings.monitor.record.path.empty() || !settings.monitor.params.path.empty();
  if (captures && sources.size() > 1) detail::fail("monitor.record and monitor.params take one workload");
  for (const std::string& request : invocation.all("WORKLOAD")) {
    std::error_code ignored;
    if (std::filesystem::equivalent(request, settings.monitor.record.path, ignored))
      detail::fail("monitor.record.path is the recording that is to be replayed");
  }
  const double seconds = seconds_of(invocation);
  const detail::Monitors monitors(settings.monitor);
  bench::MeasureOptions options{
      .stochastic_rounding = settings.sparse.stochastic_rounding,
      .seconds = seconds,
      .scaling = invocation.has("--scaling"),
      .cores = invocation.has("--cores") ? invocation.number("--cores", 2, kMaxThreads) : 0,
      .seed = static_cast<std::uint64_t>(settings.train.seed),
      .capturing = monitors.capturing,
      .stats = monitors.stats};

  Json json = {{"threads", get_num_threads()}, {"instruction_set", instruction_set()}};
  std::vector<std::vector<std::string>> table = {header_row(options)};
  for (const OptimizerKind kind : kinds) {
    settings.sparse.optimizer = kind;
    double log_ratios = 0;
    for (const bench::Source& source : sources) {
      options.name = fmt::format("{} with {}", detail::printable(source.name), name_of(kind));
      invocation.progress.print("running " + options.name);
      bench::Traffic traffic = source.traffic(options.seed);
      if (is_set("model.precision")) {
        for (Table& its : traffic.tables) its.precision = settings.model.precision;
      }
      options.optimizer = detail::optimizer_for(settings, batch_size_of(traffic));
      const bench::Measurement result = bench::measure(traffic, options);
      detail::warn_of_idle_monitors({.stats = settings.monitor.stats}, result.stats_steps);
      if (!std::exchange(options.capturing, {}).empty()) {
        detail::warn_of_idle_monitors({.record = settings.monitor.record, .params = settings.monitor.params},
                                      std::ssize(traffic.batches));
      }
      json["results"].push_back(result_json(source.name, traffic, options, result));
      table.push_back(result_row(source.name, traffic, options, result));
      log_ratios += std::log(result.ratio_to_floor);
    }
    const double mean = std::exp(log_ratios / static_cast<double>(sources.size()));
    json["geometric_mean_ratio_to_floor"][std::string(name_of(kind))] = mean;
    if (sources.size() > 1)
      table.push_back(
          {"geometric mean", std::string(name_of(kind)), "", "", "", "", "", fmt::format("{:.2f}", mean)});
  }
  if (invocation.has("--json")) return print_json(json);
  print(fmt::format("{} threads, {}\n", get_num_threads(), instruction_set()));
  print_table(table);
}

}  // namespace

Command bench_command() {
  return {"bench",
          "Time the embedding operator beside the memory floor",
          "  holdall bench\n"
          "  holdall bench criteo --scaling\n"
          "  holdall bench batches.rec params.json\n"
          "  holdall bench shapes.json --set sparse.optimizer=adam --set model.precision=fp16",
          {{"WORKLOAD", Arity::repeated, "NAME|FILE",
            "criteo, mlperf, cold, many, all (the default), or a file: workloads, benchmark parameters or a "
            "recording"},
           {"--seconds", Arity::optional, "S", "How long to time each (default: 2)"},
           {"--scaling", Arity::flag, "", "Also time one thread, and show the speed-up"},
           {"--cores", Arity::optional, "N",
            "Also measure the serial share, and project the speed-up on N cores"}},
          {"sparse.optimizer", "sparse.learning_rate", "sparse.eps", "sparse.beta1", "sparse.beta2",
           "sparse.momentum", "sparse.eta", "sparse.weight_decay", "sparse.weight_decay_mode",
           "sparse.max_gradient", "sparse.max_norm", "sparse.stochastic_rounding", "model.precision",
           "train.seed", "monitor"},
          run_bench};
}

}  // namespace holdall::cli
