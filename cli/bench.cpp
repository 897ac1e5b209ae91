#include <cmath>
#include <nlohmann/json.hpp>

#include "benchmarks/measure.h"
#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/simd.h"
#include "holdall/base/text.h"
#include "holdall/base/threads.h"
#include "holdall/model/defaults.h"

namespace holdall::cli {
namespace {

std::vector<bench::Workload> choose_workloads(const std::vector<std::string>& requests) {
  std::vector<bench::Workload> standard = bench::standard_workloads();
  if (requests.empty()) return standard;
  std::vector<std::string> names = {"all"};
  for (const bench::Workload& workload : standard) names.push_back(workload.name);
  std::vector<bench::Workload> chosen;
  for (const std::string& request : requests) {
    std::error_code ignored;
    if (std::ranges::count(names, request) != 0) {
      std::ranges::copy_if(standard, std::back_inserter(chosen), [&](const auto& workload) {
        return request == "all" || request == workload.name;
      });
    } else if (request.ends_with(".json") || std::filesystem::exists(request, ignored)) {
      std::ranges::copy(bench::read_workloads(request), std::back_inserter(chosen));
    } else {
      detail::fail("{} is neither a JSON file nor one of {}{}", detail::quote(request), detail::join(names),
                   detail::suggestion(request, names));
    }
  }
  return chosen;
}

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

Json result_json(const bench::Workload& workload, const bench::MeasureOptions& options,
                 const bench::Measurement& result) {
  Json json = {{"workload", workload.name},
               {"optimizer", name_of(options.optimizer.kind)},
               {"precision", name_of(options.precision)},
               {"forward_ms", result.forward_ms},
               {"backward_ms", result.backward_ms},
               {"step_ms", result.step_ms},
               {"floor_ms", result.floor_ms},
               {"ratio_to_floor", result.ratio_to_floor},
               {"ids_per_step", result.ids_per_step},
               {"distinct_rows_per_step", result.distinct_rows_per_step},
               {"table_bytes", result.table_bytes},
               {"resident_bytes", result.resident_bytes}};
  if (options.scaling)
    json.update({{"speed_up", result.speed_up}, {"floor_speed_up", result.floor_speed_up}});
  return json;
}

std::vector<std::string> result_row(const bench::Workload& workload, const bench::MeasureOptions& options,
                                    const bench::Measurement& result) {
  const auto fixed = [](double value) { return fmt::format("{:.2f}", value); };
  const double overhead =
      static_cast<double>(result.resident_bytes) / static_cast<double>(result.table_bytes) - 1;
  return {
      workload.name,
      std::string(name_of(options.optimizer.kind)),
      fixed(result.forward_ms),
      fixed(result.backward_ms),
      fixed(result.step_ms),
      fixed(result.floor_ms),
      fixed(result.ratio_to_floor),
      fmt::format("{} {:+.1f}%", detail::format_bytes(result.table_bytes), 100 * overhead),
      options.scaling ? fmt::format("{:.2f} (floor {:.2f})", result.speed_up, result.floor_speed_up) : ""};
}

void run(Invocation& invocation) {
  detail::ProgramSettings settings = invocation.config.values();
  const std::vector<bench::Workload> workloads = choose_workloads(invocation.all("WORKLOAD"));
  std::vector<OptimizerKind> kinds = {OptimizerKind::sgd, OptimizerKind::rowwise_adagrad};
  if (invocation.config.entry("sparse.optimizer").origin != "default") kinds = {settings.sparse.optimizer};
  settings.sparse.learning_rate = settings.sparse.learning_rate.value_or(Optimizer{}.learning_rate);
  bench::MeasureOptions options{.precision = settings.model.precision,
                                .stochastic_rounding = settings.sparse.stochastic_rounding,
                                .seconds = seconds_of(invocation),
                                .scaling = invocation.has("--scaling"),
                                .seed = static_cast<std::uint64_t>(settings.train.seed)};

  Json json = {{"threads", get_num_threads()}, {"instruction_set", instruction_set()}};
  std::vector<std::vector<std::string>> table = {{"workload", "optimizer", "forward ms", "backward ms",
                                                  "step ms", "floor ms", "step/floor", "memory",
                                                  options.scaling ? "speed-up over 1 thread" : ""}};
  for (const OptimizerKind kind : kinds) {
    settings.sparse.optimizer = kind;
    double log_ratios = 0;
    for (const bench::Workload& workload : workloads) {
      invocation.progress.print(
          fmt::format("running {} with {}", detail::printable(workload.name), name_of(kind)));
      options.optimizer = detail::optimizer_for(settings, static_cast<int>(workload.batch));
      const bench::Measurement result = bench::measure(workload, options);
      json["results"].push_back(result_json(workload, options, result));
      table.push_back(result_row(workload, options, result));
      log_ratios += std::log(result.ratio_to_floor);
    }
    const double mean = std::exp(log_ratios / static_cast<double>(workloads.size()));
    json["geometric_mean_ratio_to_floor"][std::string(name_of(kind))] = mean;
    if (workloads.size() > 1)
      table.push_back(
          {"geometric mean", std::string(name_of(kind)), "", "", "", "", fmt::format("{:.2f}", mean)});
  }
  if (invocation.has("--json")) return print_json(json);
  print(fmt::format("{} tables, {} threads, {}\n", name_of(options.precision), get_num_threads(),
                    instruction_set()));
  print_table(table);
}

}  // namespace

Command bench_command() {
  return {"bench",
          "Time the embedding operator beside the memory floor",
          "  holdall bench\n"
          "  holdall bench criteo --scaling\n"
          "  holdall bench shapes.json --set sparse.optimizer=adam --set model.precision=fp16",
          {{"WORKLOAD", Arity::repeated, "NAME|FILE",
            "criteo, mlperf, cold, many, all (the default), or a JSON file"},
           {"--seconds", Arity::optional, "S", "How long to time each (default: 2)"},
           {"--scaling", Arity::flag, "", "Also time one thread, and show the speed-up"}},
          {"sparse.optimizer", "sparse.learning_rate", "sparse.eps", "sparse.beta1", "sparse.beta2",
           "sparse.momentum", "sparse.eta", "sparse.weight_decay", "sparse.weight_decay_mode",
           "sparse.max_gradient", "sparse.max_norm", "sparse.stochastic_rounding", "model.precision",
           "train.seed"},
          run};
}

}  // namespace holdall::cli
