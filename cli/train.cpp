#include "holdall/model/train.h"

#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/interruption.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/model/server_training.h"
#include "holdall/model/warm_start.h"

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

void log_epoch(const EpochReport& epoch) {
  log(LogLevel::info,
      fmt::format("epoch {:>2}  train loss {:.4f}{}  {:.1f} s", epoch.epoch, epoch.train_loss,
                  epoch.valid ? "  valid " + format_metrics(*epoch.valid) : "", epoch.seconds));
}

TrainFiles files_of(const Invocation& invocation) {
  TrainFiles files{invocation.paths("DATA"), invocation.paths("--valid"), invocation.paths("--test")};
  if (invocation.has("--out")) files.out = invocation.one("--out");
  files.resumes = invocation.has("--resume");
  if (invocation.has("--init-from")) files.init_from = invocation.one("--init-from");
  return files;
}

void inherit_settings(Invocation& invocation) {
  for (const auto& [key, value] : detail::inherited_settings(invocation.one("--init-from"))) {
    if (invocation.config.entry(key).origin == "default") invocation.config.set(key, value, "--init-from");
  }
}

void conclude(const Invocation& invocation, const TrainReport& report) {
  log(LogLevel::info, invocation.has("--out")
                          ? "saved the model in " + detail::printable(invocation.one("--out"))
                          : "the model was not saved; give --out DIR to keep it");
  print_result(report, invocation.has("--json"));
}

void run_with_servers(Invocation& invocation) {
  const detail::ServerJob job{files_of(invocation), invocation.config.values()};
  if (detail::own_rank(job) != 0) invocation.progress.hide();
  const auto report = detail::run_server_job(job, {invocation.progress.handler(), log_epoch});
  if (report) conclude(invocation, *report);
}

void run_train(Invocation& invocation) {
  // A limit on file sizes then gives an error that names the file. Ctrl-C also ends whatever reads the log.
  for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);
  if (invocation.config.values().servers.count != 0) return run_with_servers(invocation);
  if (invocation.config.values().servers != detail::ServerOptions{})
    detail::fail("the servers settings need servers.count");
  join_job(invocation);
  const distributed::ProcessGroup& group = invocation.group;
  if (invocation.has("--init-from")) inherit_settings(invocation);
  Settings settings = invocation.config.values();
  if (!invocation.has("--out")) settings.data.keep_ids = false;
  TrainHandlers handlers{invocation.progress.handler()};
  if (invocation.has("--out")) handlers.progress = stopping_on_signal(handlers.progress);
  if (group.rank() == 0) handlers.epoch = log_epoch;
  try {
    const Model model = train_on(group, files_of(invocation), settings, handlers);
    if (group.rank() == 0) conclude(invocation, model.report());
  } catch (const Interrupted&) {
    invocation.progress.clear();
    end_by_its_signal();
  }
}

}  // namespace

Command train_command() {
  std::vector<Argument> arguments = {
      {"DATA", Arity::at_least_one, "FILE",
       "CSV, TSV, Criteo, libFM or Parquet files; folders; or - for standard input"},
      {"--valid", Arity::repeated, "FILE", "Stop early on this data (default: hold back a tenth of DATA)"},
      {"--test", Arity::repeated, "FILE", "Score the finished model on this data"},
      {"--out", Arity::optional, "DIR", "Save the model in this folder"},
      {"--resume", Arity::flag, "", "Continue the interrupted run in --out, if there is one"},
      {"--init-from", Arity::optional, "MODEL", "Train this model further; its settings become the defaults"},
      {"--model", Arity::optional, "KIND", "linear, fm, deepfm (the default), dlrm or dcnv2", "model.kind"},
      {"--epochs", Arity::optional, "N", "The most passes over the data", "train.epochs"},
      {"--seed", Arity::optional, "N", "Decides everything random (default: 0)", "train.seed"}};
  std::ranges::copy(column_arguments(), std::back_inserter(arguments));
  return {"train",
          "Train a model on labelled rows",
          "  holdall train clicks.csv --out run\n"
          "  holdall train ratings.csv --label 'rating>=4' --time timestamp --model fm\n"
          "  holdall train train.tsv.gz --valid valid.tsv.gz --set model.dim=32 --out run\n"
          "  holdall train tuesday.csv --init-from monday --out tuesday\n"
          "  holdall launch -n 4 -- holdall train clicks.csv --out run\n"
          "  holdall launch -n 4 -- holdall train clicks.csv --out run --set servers.count=2",
          std::move(arguments),
          {""},
          run_train};
}

}  // namespace holdall::cli
