#include "holdall/model/train.h"

#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>

#include <utility>
#include "cli/command.h"
#include "cli/configure.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/stop_signals.h"
#include "holdall/model/server_training.h"
#include "holdall/model/training_run.h"

namespace holdall::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The speed is over the whole command, so the clock starts with the program.
const Clock::time_point kProgramStart = Clock::now();

void print_result(const TrainReport& report, bool json) {
  const double seconds = std::chrono::duration<double>(Clock::now() - kProgramStart).count();
  const double speed =
      report.is_repeat ? 0 : static_cast<double>(report.rows * std::ssize(report.epochs)) / seconds;
  if (json) {
    Json result = detail::to_json(report);
    result.erase("history");
    result["train"]["examples_per_second"] = speed;
    return print_json(result);
  }
  const std::string kept =
      report.best_epoch == 0
          ? fmt::format("kept the starting {} after {} epoch(s)",
                        report.start && report.start->ranking ? "weights" : "model", report.epochs.size())
          : fmt::format("kept epoch {} of {}", report.best_epoch, report.epochs.size());
  std::vector<std::vector<std::string>> table = {
      {"train", detail::format_count(report.rows) + " rows",
       kept + (report.is_repeat ? ", in an earlier run"
                                : fmt::format(", {:.1f} s, {} examples/s", seconds,
                                              detail::format_count(std::llround(speed))))}};
  const auto add = [&](const char* name, const std::optional<Metrics>& metrics) {
    if (!metrics) return;
    for (std::vector<std::string> row : metrics_table(*metrics)) {
      row.insert(row.begin(), std::exchange(name, ""));
      table.push_back(std::move(row));
    }
  };
  add("start", report.start);
  add("valid", report.valid);
  add("test", report.test);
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
  files.join = invocation.joins();
  return files;
}

detail::RunRequest request_of(Invocation& invocation) {
  const TrainFiles files = files_of(invocation);
  inherit_settings(invocation, files);
  detail::RunRequest request{.files = files,
                             .inputs = detail::inputs_of(files),
                             .settings = invocation.config.values(),
                             .handlers = {invocation.progress.handler(), log_epoch},
                             .returns_model = false,
                             .on_unsaved = [json = invocation.has("--json")](const TrainReport& report) {
                               print_result(report, json);
                             }};
  if (!files.out && !is_recommender(request.settings.model.kind)) request.settings.data.keep_ids = false;
  return request;
}

// Unset on the ranks that print nothing.
std::optional<TrainReport> train_as_rank(Invocation& invocation) {
  if (invocation.config.values().servers.count != 0) {
    detail::ServerJob job{.settings = invocation.config.values()};
    if (detail::own_rank(job) != 0) invocation.progress.hide();
    job.request = request_of(invocation);
    job.settings = invocation.config.values();
    return detail::run_server_job(job);
  }
  if (invocation.config.values().servers != detail::ServerOptions{})
    detail::fail("the servers settings need servers.count");
  join_job(invocation);
  detail::RunRequest request = request_of(invocation);
  if (invocation.group.rank() != 0) request.handlers.epoch = nullptr;
  TrainReport report = detail::train_for_report(invocation.group, request);
  return invocation.group.rank() == 0 ? std::optional(std::move(report)) : std::nullopt;
}

void conclude(const Invocation& invocation, const TrainReport& report) {
  if (!invocation.has("--out")) {
    log(LogLevel::info, "the model was not saved; give --out DIR to keep it");
  } else if (!report.is_repeat) {
    const std::string folder = detail::printable(invocation.one("--out"));
    log(LogLevel::info, report.best_epoch == 0 && !is_recommender(invocation.config.values().model.kind)
                            ? folder + " holds the starting model"
                            : "saved the model in " + folder);
  }
  print_result(report, invocation.has("--json"));
}

void run_train(Invocation& invocation) {
  // A limit on file sizes then gives an error that names the file. Ctrl-C also ends whatever reads the log.
  for (const int number : {SIGXFSZ, SIGPIPE}) std::signal(number, SIG_IGN);
  const detail::StopSignals signals;
  try {
    if (const std::optional<TrainReport> report = train_as_rank(invocation)) conclude(invocation, *report);
  } catch (const detail::Interrupted&) {
    invocation.progress.clear();
    return;
  } catch (const PeerError&) {
    // The others have stopped, as this rank was asked to.
    if (detail::StopSignals::has_come()) return;
    throw;
  } catch (const std::exception&) {
    // The error says more than the signal.
    detail::StopSignals::forget();
    throw;
  }
  detail::StopSignals::forget();
}

}  // namespace

Command train_command() {
  std::vector<Argument> arguments = {
      {"DATA", Arity::at_least_one, "FILE",
       "CSV, TSV, Criteo, libFM or Parquet files; folders; or - for standard input"},
      {"--valid", Arity::repeated, "FILE", "Stop early on this data (default: hold back a tenth of DATA)"},
      {"--test", Arity::repeated, "FILE", "Score the finished model on this data"},
      {"--out", Arity::optional, "DIR", "Save the model in this folder"},
      {"--resume", Arity::flag, "", "Continue the interrupted run in --out; do nothing if it has finished"},
      {"--init-from", Arity::optional, "MODEL",
       "Train this model further, unless that makes it worse; its settings become the defaults"},
      {"--join", Arity::repeated, "FILE[=KEY]",
       "Add a side file's columns to each row, by the column that both have"},
      {"--model", Arity::optional, "KIND",
       "linear, fm, deepfm (the default), dlrm or dcnv2; for a recommender two_tower or sasrec",
       "model.kind"},
      {"--group", Arity::optional, "COLUMN",
       "Also give the AUC within each value of this column, such as the user", "data.group"},
      {"--epochs", Arity::optional, "N", "The most passes over the data", "train.epochs"},
      {"--seed", Arity::optional, "N", "Decides everything random (default: 0)", "train.seed"}};
  std::ranges::copy(column_arguments(), std::back_inserter(arguments));
  return {"train",
          "Train a recommender on a log, or a model on labelled rows",
          "  holdall train plays.csv --user user_id --item item_id --time time --out run\n"
          "  holdall train clicks.csv --join users.csv --out run\n"
          "  holdall train views.csv --label click --label like --group user_id\n"
          "  holdall train ratings.csv --label 'rating>=4' --time timestamp --model fm\n"
          "  holdall train train.tsv.gz --valid valid.tsv.gz --set model.dim=32 --out run\n"
          "  holdall train today.csv --init-from run --out run --resume\n"
          "  holdall launch -n 4 -- holdall train clicks.csv --out run\n"
          "  holdall launch -n 4 -- holdall train clicks.csv --out run --set servers.count=2",
          std::move(arguments),
          {""},
          run_train};
}

}  // namespace holdall::cli
