#include "holdall/model/training_log.h"

#include <map>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/model/storage/report_json.h"

namespace holdall::detail {
namespace {

std::string kinds_of_columns(const Schema& schema) {
  std::string kinds;
  for (const ColumnKind kind : {ColumnKind::number, ColumnKind::category, ColumnKind::list,
                                ColumnKind::vector, ColumnKind::ignored}) {
    // Names, so that a wrong guess shows.
    std::vector<std::string> names;
    for (const Column& column : schema.columns) {
      if (column.kind == kind) names.push_back(column.name);
    }
    if (!names.empty()) kinds += fmt::format("\n  {}: {}", name_of(kind), quote_some(names, 6));
  }
  std::vector<std::string> both;
  for (const Column& column : schema.columns) {
    if (column.has_both_readings) both.push_back(column.name);
  }
  if (!both.empty()) kinds += "\n  read both as ids and as amounts: " + quote_some(both, 6);
  for (const Join& join : schema.joins)
    kinds +=
        fmt::format("\n  joined: {} by {}", quote(join.name), quote(schema.columns[join.key_column].name));
  return kinds;
}

void log_interactions(const TrainingData& data, const Settings& settings, bool has_valid_files) {
  const Encoder& encoder = data.encoder;
  const Schema& schema = encoder.schema;
  const InteractionData& log_of = *data.interactions;
  log(LogLevel::info,
      fmt::format("{} of width {}, on {} interactions{} of {} users with {} items{}",
                  name_of(settings.model.kind), settings.model.dim, format_count(data.rows()),
                  schema.has_label() ? " with " + quote(schema.label_text()) : "",
                  format_count(std::ssize(users_of(encoder).keys())),
                  format_count(std::ssize(items_of(encoder).keys())), kinds_of_columns(schema)));
  for (const auto& [level, note] : data.notes) log(level, note);
  if (schema.time_column && !data.is_held_back_by_time)
    log(LogLevel::warning,
        fmt::format("most of each user's items have the same {}, so it gives them no order",
                    quote(schema.columns[*schema.time_column].name)));
  if (has_valid_files) return;
  log(LogLevel::info,
      log_of.valid.rows() == 0
          ? "no interactions are held back, so there is no early stopping"
          : fmt::format("held back {} interactions for validation: {}", format_count(log_of.valid.rows()),
                        data.is_held_back_by_time ? "the last item of some users"
                                                  : "a random share of the items of some users"));
}

}  // namespace

std::string describe_labels(const Schema& schema) {
  std::vector<std::string> texts;
  texts.reserve(schema.label_count());
  for (std::size_t label = 0; label < schema.label_count(); ++label)
    texts.push_back(fmt::format("{} of {}", name_of(schema.label_at(label).task.value_or(Task{})),
                                quote(schema.label_text(label))));
  return join(texts);
}

void log_data(const TrainingData& data, const Settings& settings, bool has_valid_files) {
  const Schema& schema = data.encoder.schema;
  if (has_valid_files && settings.data.holdout != DataOptions{}.holdout)
    log(LogLevel::warning, "data.holdout has no effect with validation files");
  if (data.interactions) return log_interactions(data, settings, has_valid_files);
  log(LogLevel::info, fmt::format("{} on {} rows{}", describe_labels(schema), format_count(data.train.size()),
                                  kinds_of_columns(schema)));
  for (const auto& [level, note] : data.notes) log(level, note);
  if (data.due_rows != 0)
    log(LogLevel::info, fmt::format("{} of the training rows are those that earlier runs held back",
                                    format_count(data.due_rows)));
  if (has_valid_files) {
    if (schema.time_column)
      log(LogLevel::warning,
          "with validation files no rows are held back, so the time column is only left out");
    return;
  }
  const HeldOut& held = data.held_out;
  if (held.validation_rows() == 0) {
    const bool is_unlimited = settings.train.epochs == TrainOptions{}.epochs;
    log(is_unlimited ? LogLevel::warning : LogLevel::info,
        fmt::format("no rows are held back, so there is no early stopping{}",
                    is_unlimited ? fmt::format(", and {} epochs overfit most data; set --epochs to the "
                                               "number that a run with validation rows has kept",
                                               settings.train.epochs)
                                 : ""));
  }
  if (held.valid.size() != 0) {
    log(LogLevel::info, fmt::format("held back {} rows for validation: {}", format_count(held.valid.size()),
                                    data.is_held_back_by_time && schema.time_column
                                        ? "the latest by " + quote(schema.columns[*schema.time_column].name)
                                        : "a random share"));
  }
  if (held.earlier.size() != 0)
    log(LogLevel::info,
        fmt::format("{} rows that earlier runs held back validate too", format_count(held.earlier.size())));
}

void log_growth(const InferenceModel& model, const StartingModel& start) {
  std::map<std::string_view, std::int64_t> rows_before;
  for (const Table& table : start.tables) rows_before[table.name] = table.rows;
  std::int64_t added = 0;
  std::int64_t evicted = 0;
  for (const TableCoding& table : model.encoder.tables) {
    if (rows_before.contains(table.name)) added += table.rows() - rows_before[table.name];
    evicted += std::ssize(table.reused_rows);
  }
  log(LogLevel::info,
      fmt::format(
          "starting from {}{}, with {} new values{}", display(start.stored.folder()),
          start.stored.manifest().optimizer ? "" : ", which has no optimizer state",
          format_count(added + evicted),
          evicted == 0 ? "" : fmt::format(", for which {} old ones are evicted", format_count(evicted))));
}

void log_scores(const TrainReport& report) {
  Json scores = to_json(report);
  scores.erase("history");
  log(LogLevel::warning, "the model cannot be saved; its scores were " + scores.dump());
}

}  // namespace holdall::detail
