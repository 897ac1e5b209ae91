#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/text.h"
#include "holdall/model/model.h"

namespace holdall::cli {
namespace {

void run_eval(Invocation& invocation) {
  const Model model = load_in_job(invocation);
  const Metrics metrics =
      model.evaluate(invocation.paths("DATA"), detail::read_options_for(model, invocation.config),
                     invocation.progress.handler());
  invocation.progress.clear();
  if (invocation.group.rank() != 0) return;
  if (invocation.has("--json")) return print_json(detail::to_json(metrics));
  print(detail::format_count(metrics.rows) + " rows  " + format_metrics(metrics) + '\n');
}

}  // namespace

Command eval_command() {
  return {"eval",
          "Score a model on labelled rows",
          "  holdall eval run test.csv",
          {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`"},
           {"DATA", Arity::at_least_one, "FILE", "Files with the training data's columns"}},
          {"read", "distributed", "sharding", "data.temp_dir"},
          run_eval};
}

}  // namespace holdall::cli
