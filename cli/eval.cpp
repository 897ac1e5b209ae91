#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::cli {
namespace {

void print_importance(const Metrics& metrics) {
  if (metrics.importance.empty()) return;
  std::vector<std::vector<std::string>> table = {
      {"column",
       fmt::format("rise in {}{} when shuffled", metrics.task == Task::regression ? "RMSE" : "log loss",
                   metrics.label.empty() ? "" : " of " + metrics.label)}};
  for (const auto& [column, rise, error] : metrics.importance)
    table.push_back({column, fmt::format(fmt::runtime(metrics.task == Task::regression ? "{: .4g} ± {:.2g}"
                                                                                       : "{: .5f} ± {:.5f}"),
                                         rise, error)});
  print("\n");
  print_table(table);
}

void run_eval(Invocation& invocation) {
  const std::optional<Model> loaded = load_in_job(invocation, Joining::on_demand);
  if (!loaded) return;
  const Model& model = *loaded;
  const bool makes_lists = model.schema().is_recommender();
  if (!makes_lists && (invocation.has("-k") || invocation.has("--history")))
    detail::fail("-k and --history are for recommenders, and this model predicts {}",
                 detail::quote(model.schema().label_text()));
  const EvaluateOptions options{invocation.has("--group") ? invocation.one("--group") : "",
                                invocation.has("--importance")};
  if (invocation.has("--group") && options.group.empty()) detail::fail("--group needs the name of a column");
  if (makes_lists && (options.importance || !options.group.empty()))
    detail::fail(
        "--group and --importance are for a model that predicts a label, and this one is a recommender");
  const Paths files = invocation.paths("DATA");
  const ReadOptions read = detail::read_options_for(model, invocation.config);
  const ProgressHandler progress = invocation.progress.handler();
  const Metrics metrics = makes_lists
                              ? Recommender(model).evaluate(files, invocation.list_length(),
                                                            invocation.paths("--history"), read, progress)
                              : model.evaluate(files, read, progress, options);
  invocation.progress.clear();
  if (invocation.group.rank() != 0) return;
  if (invocation.has("--json")) return print_json(detail::to_json(metrics));
  print_table(metrics_table(metrics));
  for (const Metrics& its : metrics.by_label()) print_importance(its);
}

}  // namespace

Command eval_command() {
  return {
      "eval",
      "Score a model on labelled rows, or a recommender on later interactions",
      "  holdall eval run test.csv --group user_id --importance\n  holdall eval run next_week.csv --history "
      "this_week.csv -k 20",
      {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`"},
       {"DATA", Arity::at_least_one, "FILE", "Files with the training data's columns"},
       {"--group", Arity::optional, "COLUMN",
        "Also give the AUC within each value of this column, such as the user"},
       {"--importance", Arity::flag, "", "Also give how much the loss rises when each column is shuffled"},
       {"-k", Arity::optional, "N", "The length of a recommender's lists (default: 10)"},
       {"--history", Arity::repeated, "DATA", "Interactions that came between training and DATA"},
       replacing_join_argument()},
      {"read", "distributed", "sharding", "data.temp_dir"},
      run_eval};
}

}  // namespace holdall::cli
