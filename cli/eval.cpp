#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::cli {
namespace {

void run_eval(Invocation& invocation) {
  const Model model = load_in_job(invocation);
  const bool makes_lists = model.schema().is_recommender();
  if (!makes_lists && (invocation.has("-k") || invocation.has("--history")))
    detail::fail("-k and --history are for recommenders, and this model predicts {}",
                 detail::quote(model.schema().label_text()));
  const Paths files = invocation.paths("DATA");
  const ReadOptions read = detail::read_options_for(model, invocation.config);
  const ProgressHandler progress = invocation.progress.handler();
  const Metrics metrics = makes_lists
                              ? Recommender(model).evaluate(files, invocation.list_length(),
                                                            invocation.paths("--history"), read, progress)
                              : model.evaluate(files, read, progress);
  invocation.progress.clear();
  if (invocation.group.rank() != 0) return;
  if (invocation.has("--json")) return print_json(detail::to_json(metrics));
  std::vector<std::vector<std::string>> table = {{format_size(metrics), format_metrics(metrics)}};
  if (metrics.ranking)
    table.push_back({"popular items", format_scores(metrics.ranking->popular, metrics.ranking->k)});
  print_table(table);
}

}  // namespace

Command eval_command() {
  return {"eval",
          "Score a model on labelled rows, or a recommender on later interactions",
          "  holdall eval run test.csv\n  holdall eval run next_week.csv --history this_week.csv -k 20",
          {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`"},
           {"DATA", Arity::at_least_one, "FILE", "Files with the training data's columns"},
           {"-k", Arity::optional, "N", "The length of a recommender's lists (default: 10)"},
           {"--history", Arity::repeated, "DATA", "Interactions that came between training and DATA"},
           replacing_join_argument()},
          {"read", "distributed", "sharding", "data.temp_dir"},
          run_eval};
}

}  // namespace holdall::cli
