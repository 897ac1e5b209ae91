#include "holdall/model/train.h"

#include <fmt/core.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/model/monitors.h"

namespace holdall::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The speed is over the whole command, so the clock starts with the program.
const Clock::time_point kProgramStart = Clock::now();

void print_result(const TrainReport& report, bool json) {
  const double seconds = std::chrono::duration<double>(Clock::now() - kProgramStart).count();
  const double speed = static_cast<double>(report.rows * std::ssize(report.epochs)) / seconds;
  if (json) {
    Json result = detail::to_json(report);
    result.erase("history");
    result["train"]["examples_per_second"] = speed;
    return print_json(result);
  }
  const auto rows = [](std::int64_t count) { return detail::format_count(count) + " rows"; };
  std::vector<std::vector<std::string>> table = {
      {"train", rows(report.rows),
       fmt::format("kept epoch {} of {}, {:.1f} s, {} examples/s", report.best_epoch, report.epochs.size(),
                   seconds, detail::format_count(std::llround(speed)))}};
  if (report.valid) table.push_back({"valid", rows(report.valid->rows), format_metrics(*report.valid)});
  if (report.test) table.push_back({"test", rows(report.test->rows), format_metrics(*report.test)});
  print_table(table);
}

void run_train(Invocation& invocation) {
  join_job(invocation);
  const distributed::ProcessGroup& group = invocation.group;
  if (invocation.has("--out")) {
    Model::check_can_save_on(group, invocation.one("--out"));
    detail::check_monitor_paths(invocation.config.values().monitor, invocation.one("--out"));
  }
  const auto log_epoch = [&](const EpochReport& epoch) {
    if (group.rank() != 0) return;
    log(LogLevel::info,
        fmt::format("epoch {:>2}  train loss {:.4f}{}  {:.1f} s", epoch.epoch, epoch.train_loss,
                    epoch.valid ? "  valid " + format_metrics(*epoch.valid) : "", epoch.seconds));
  };
  const Model model =
      train_on(group, {invocation.paths("DATA"), invocation.paths("--valid"), invocation.paths("--test")},
               invocation.config.values(), {invocation.progress.handler(), log_epoch});
  if (invocation.has("--out")) model.save(invocation.one("--out"));
  if (group.rank() != 0) return;
  log(LogLevel::info, invocation.has("--out")
                          ? "saved the model in " + detail::printable(invocation.one("--out"))
                          : "the model was not saved; give --out DIR to keep it");
  print_result(model.report(), invocation.has("--json"));
}

}  // namespace

Command train_command() {
  std::vector<Argument> arguments = {
      {"DATA", Arity::at_least_one, "FILE", "CSV, TSV, Criteo or libFM files, plain or gzipped"},
      {"--valid", Arity::repeated, "FILE", "Stop early on this data (default: hold back a tenth of DATA)"},
      {"--test", Arity::repeated, "FILE", "Score the finished model on this data"},
      {"--out", Arity::optional, "DIR", "Save the model in this folder"},
      {"--model", Arity::optional, "KIND", "linear, fm, deepfm (the default), dlrm or dcnv2", "model.kind"},
      {"--epochs", Arity::optional, "N", "The most passes over the data", "train.epochs"},
      {"--seed", Arity::optional, "N", "Decides everything random (default: 0)", "train.seed"}};
  std::ranges::copy(column_arguments(), std::back_inserter(arguments));
  return {"train",
          "Train a model on labelled rows",
          "  holdall train clicks.csv --out run\n"
          "  holdall train ratings.csv --label 'rating>=4' --time timestamp --model fm\n"
          "  holdall train train.tsv.gz --valid valid.tsv.gz --set model.dim=32 --out run\n"
          "  holdall launch -n 4 -- holdall train clicks.csv --out run",
          std::move(arguments),
          {""},
          run_train};
}

}  // namespace holdall::cli
