#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "benchmarks/workload.h"
#include "cli/command.h"
#include "cli/configure.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/training/prepare.h"
#include "holdall/model/defaults.h"
#include "holdall/model/inference/model_tables.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/recommender_defaults.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::cli {
namespace {

constexpr std::size_t kMostListedRanks = 16;

// The tables to place.
struct Subject {
  Settings settings;
  std::vector<Table> tables;
  EmbeddingOptions options;
  BenchmarkParams traffic;
  std::optional<std::int64_t> batch_size;
};

Subject subject_of(const Settings& settings, const detail::Encoder& encoder, std::int64_t rows) {
  return {settings, detail::tables_for(settings.model, encoder, false),
          detail::options_for(encoder, settings.sparse.stochastic_rounding, settings.train.seed),
          detail::traffic_for(encoder, rows), detail::batch_size_for(settings, rows)};
}

// The model's own settings count, except those that the user gave.
Subject subject_of_model(const std::filesystem::path& folder, const config::ConfigBase& given) {
  const auto model = detail::read_model(folder, {}, detail::Weights::skip);
  config::Config<Settings> settings(model->settings);
  for (const config::Entry& entry : settings.entries()) {
    if (given.entry(entry.key).origin != "default") settings.set(entry.key, given.get(entry.key));
  }
  return subject_of(settings.values(), model->inference.encoder, model->report.rows);
}

BenchmarkParams params_of(const bench::Workload& workload, Precision precision) {
  BenchmarkParams params;
  for (const bench::TableShape& shape : workload.tables) {
    params.features.push_back({.table = static_cast<int>(params.tables.size()),
                               .batch_size = workload.batch,
                               .bag_mean = shape.bag,
                               .ids = {.zipf_s = workload.zipf}});
    params.tables.push_back({.rows = shape.rows, .dim = shape.dim, .precision = precision});
  }
  return params;
}

Subject subject_of_json(const std::filesystem::path& path, const Settings& settings) {
  const std::string text = detail::read_text(path, std::size_t{16} << 20);
  Subject subject{.settings = settings, .batch_size = settings.train.batch_size};
  if (bench::holds_params(text)) {
    subject.traffic = detail::read_params(path);
  } else {
    const auto workloads = bench::parse_workloads(text, detail::display(path), "", false);
    if (workloads.size() != 1)
      detail::fail("{} holds {} workloads, and a plan is for one", detail::display(path), workloads.size());
    subject.traffic = params_of(workloads.front(), settings.model.precision);
  }
  subject.tables = subject.traffic.tables;
  for (std::size_t index = 0; index < subject.tables.size(); ++index) {
    if (subject.tables[index].name.empty()) subject.tables[index].name = std::to_string(index);
  }
  subject.options.pooling = subject.traffic.pooling;
  for (const FeatureParams& feature : subject.traffic.features)
    subject.options.feature_tables.push_back(feature.table);
  return subject;
}

Subject subject_of_data(Invocation& invocation) {
  inherit_settings(invocation, {});
  Settings settings = invocation.config.values();
  detail::check_recommender_settings(settings);
  const ProgressHandler progress = invocation.progress.handler();
  settings.data.keep_ids = false;
  const detail::TrainingData data = detail::prepare_training(
      {.train = detail::inputs_of(invocation.paths("PATH")), .joins = detail::inputs_of(invocation.joins())},
      {settings.read, settings.data, settings.columns, static_cast<std::uint64_t>(settings.train.seed),
       progress});
  invocation.progress.clear();
  if (data.interactions) settings.model = detail::chosen_for(data, settings.model);
  return subject_of(settings, data.encoder, data.rows());
}

Subject read_subject(Invocation& invocation) {
  const Paths paths = invocation.paths("PATH");
  const detail::ProgramSettings settings = invocation.config.values();
  const bool is_model = paths.size() == 1 && detail::is_model_folder(paths.front());
  const bool is_json =
      !is_model && paths.size() == 1 && detail::lowercase(paths.front().extension().native()) == ".json";
  for (const config::Entry& entry : invocation.config.entries()) {
    const bool is_about_data =
        entry.key == "columns" || entry.key.starts_with("data.") || entry.key.starts_with("read.");
    const bool is_unused = (is_about_data && (is_model || is_json)) ||
                           (is_json && (entry.key == "model.dim" || entry.key == "model.kind"));
    if (is_unused && entry.origin.starts_with("--"))
      detail::fail("{} has no effect here, as {} fixes the tables", entry.key,
                   detail::display(paths.front()));
  }
  if ((is_model || is_json) && invocation.has("--join"))
    detail::fail("--join has no effect here, as {} fixes the tables", detail::display(paths.front()));
  if (is_model) return subject_of_model(paths.front(), invocation.config);
  if (is_json) return subject_of_json(paths.front(), settings);
  return subject_of_data(invocation);
}

Json with_load(Json json, const PlannedLoad& load) {
  json.update({{"memory_bytes", load.memory_bytes},
               {"lookup_bytes", std::llround(load.lookup_bytes)},
               {"sent_bytes", std::llround(load.sent_bytes)}});
  return json;
}

std::vector<std::string> row_of(std::vector<std::string> cells, const PlannedLoad& load) {
  for (const double bytes : {static_cast<double>(load.memory_bytes), load.lookup_bytes, load.sent_bytes})
    cells.push_back(detail::format_bytes(std::llround(bytes)));
  return cells;
}

PlannedLoad total_of(const ShardingPlan& plan) {
  PlannedLoad total;
  for (const PlannedLoad& load : plan.ranks)
    total = {total.memory_bytes + load.memory_bytes, total.lookup_bytes + load.lookup_bytes,
             total.sent_bytes + load.sent_bytes};
  return total;
}

void print_plan_json(const std::vector<Table>& tables, const ShardingPlan& plan, OptimizerKind optimizer) {
  Json json = with_load(
      {{"ranks", plan.ranks.size()}, {"batch_size", plan.batch_size}, {"optimizer", name_of(optimizer)}},
      total_of(plan));
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const auto& [kind, ranks] = plan.placements[index];
    json["tables"].push_back(with_load({{"name", tables[index].name},
                                        {"rows", tables[index].rows},
                                        {"dim", tables[index].dim},
                                        {"kind", name_of(kind)},
                                        {"ranks", ranks}},
                                       plan.tables[index]));
  }
  for (std::size_t rank = 0; rank < plan.ranks.size(); ++rank)
    json["per_rank"].push_back(with_load(Json{{"rank", rank}}, plan.ranks[rank]));
  print_json(json);
}

std::string describe_ranks(std::vector<int> ranks) {
  if (ranks.empty()) return "all ranks";
  std::ranges::sort(ranks);
  const std::string text = detail::format_ranks(ranks);
  return text.size() <= 24 ? text : fmt::format("{} ranks", ranks.size());
}

void print_plan(const std::vector<Table>& tables, const ShardingPlan& plan, OptimizerKind optimizer) {
  std::vector<std::vector<std::string>> rows = {
      {"table", "rows", "dim", "sharding", "on", "memory", "lookups", "sent"}};
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const auto& [kind, ranks] = plan.placements[index];
    rows.push_back(
        row_of({tables[index].name, detail::format_count(tables[index].rows),
                std::to_string(tables[index].dim), std::string(name_of(kind)), describe_ranks(ranks)},
               plan.tables[index]));
  }
  print_table(rows);
  rows = {{"rank", "memory", "lookups", "sent"}};
  const auto add_row = [&](std::string name, const PlannedLoad& load) {
    rows.push_back(row_of({std::move(name)}, load));
  };
  if (plan.ranks.size() <= kMostListedRanks) {
    for (std::size_t rank = 0; rank < plan.ranks.size(); ++rank)
      add_row(std::to_string(rank), plan.ranks[rank]);
  } else {
    const auto range = [&](auto member) { return std::ranges::minmax(plan.ranks, {}, member); };
    const auto memory = range(&PlannedLoad::memory_bytes);
    const auto lookups = range(&PlannedLoad::lookup_bytes);
    const auto sent = range(&PlannedLoad::sent_bytes);
    add_row("least", {memory.min.memory_bytes, lookups.min.lookup_bytes, sent.min.sent_bytes});
    add_row("most", {memory.max.memory_bytes, lookups.max.lookup_bytes, sent.max.sent_bytes});
  }
  add_row("total", total_of(plan));
  print("\n");
  print_table(rows);
  print(
      fmt::format("\nMemory includes the state of {}. Lookups and sent bytes are predictions for one step of "
                  "{} rows over all ranks, without the dense layers.\n",
                  name_of(optimizer), detail::format_count(plan.batch_size)));
}

std::int64_t parse_size(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const std::string unit = detail::lowercase(detail::trim(end));
  double factor = unit.empty() || unit == "b" ? 1 : 0;
  for (int power = 1; power <= 4; ++power) {
    const std::string letter(1, "kmgt"[power - 1]);
    if (unit == letter + 'b') factor = std::pow(1000, power);
    if (unit == letter || unit == letter + "ib") factor = std::pow(1024, power);
  }
  const double bytes = number * factor;
  if (std::isnan(bytes) || bytes < 1 || bytes > 0x1p62)
    detail::fail("--memory-limit needs a size such as 512MiB or 64GB, not {}", detail::quote(text));
  return std::llround(bytes);
}

void run_plan(Invocation& invocation) {
  if (invocation.has("--memory-limit"))
    invocation.config.set("sharding.memory_limit", parse_size(invocation.one("--memory-limit")),
                          "--memory-limit");
  const int ranks = invocation.number("--ranks", 1, 65536);
  Subject subject = read_subject(invocation);
  const Optimizer optimizer = detail::optimizer_for(subject.settings, 1);
  const PlanOptions wishes = detail::plan_options_for(subject.settings.sharding, subject.tables,
                                                      std::move(subject.traffic), subject.batch_size);
  const ShardingPlan plan = plan_sharding(subject.tables, optimizer, subject.options, ranks, wishes);
  (invocation.has("--json") ? print_plan_json : print_plan)(subject.tables, plan, optimizer.kind);
}

}  // namespace

Command plan_command() {
  std::vector<Argument> arguments = {
      {"PATH", Arity::at_least_one, "DATA|MODEL",
       "Data files, a model's folder, or a .json file of benchmark parameters or one workload"},
      {"--ranks", Arity::required, "N", "How many ranks to plan for"},
      {"--join", Arity::repeated, "FILE[=KEY]", "A side file, as for training"},
      {"--model", Arity::optional, "KIND", "The model that the tables are for", "model.kind"},
      {"--params", Arity::optional, "FILE", "Take the traffic from this benchmark-parameters file",
       "sharding.params"},
      {"--memory-limit", Arity::optional, "SIZE",
       "The most that a rank may hold of the tables, such as 64GiB"}};
  std::ranges::copy(column_arguments(), std::back_inserter(arguments));
  return {"plan",
          "Show where the tables would lie on several ranks",
          "  holdall plan clicks.csv --ranks 4\n"
          "  holdall plan run --ranks 64 --set model.dim=256 --memory-limit 8GiB\n"
          "  holdall plan params.json --ranks 512",
          std::move(arguments),
          {"read", "data", "columns", "model.kind", "model.dim", "model.precision", "train.batch_size",
           "train.seed", "sparse.optimizer", "sparse.max_norm", "sharding"},
          run_plan};
}

}  // namespace holdall::cli
