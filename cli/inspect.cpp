#include "holdall/data/inspect.h"

#include <fmt/chrono.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/model/model_loading.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/training_log.h"

namespace holdall::cli {
namespace {

using detail::format_count;

std::string format_moment(double seconds) {
  return fmt::format("{:%Y-%m-%d %H:%M}", fmt::gmtime(static_cast<std::time_t>(seconds)));
}

// For a column or its summary. It adds the details to `json`.
template <class Described>
std::string describe_kind(const Described& column, Json& json) {
  std::string text(name_of(column.kind));
  if (column.has_both_readings) {
    json["both_readings"] = true;
    text += column.kind == ColumnKind::number ? " and category" : " and number";
  }
  if (column.kind == ColumnKind::vector) {
    json["length"] = column.length;
    text += fmt::format(" of {}", column.length);
  }
  return text;
}

void show_data(const DataSummary& summary, bool is_log, bool json) {
  Json columns = Json::array();
  std::vector<std::vector<std::string>> table = {{"column", "kind", "missing", "values"}};
  for (const ColumnSummary& column : summary.columns) {
    columns.push_back({{"name", column.name}, {"kind", name_of(column.kind)}});
    table.push_back({column.name, describe_kind(column, columns.back())});
    if (column.kind == ColumnKind::ignored) continue;
    columns.back()["missing"] = column.missing;
    table.back().push_back(format_count(column.missing));
    if (column.kind == ColumnKind::category || column.kind == ColumnKind::list) {
      columns.back()["distinct"] = column.distinct;
      table.back().push_back(format_count(column.distinct) + " distinct");
    } else if (!std::isnan(column.mean) && column.time_format != TimeFormat::none) {
      columns.back().update(
          {{"min", column.lowest}, {"max", column.highest}, {"time_format", name_of(column.time_format)}});
      table.back().push_back(
          fmt::format("times from {} to {}", format_moment(column.lowest), format_moment(column.highest)));
    } else if (!std::isnan(column.mean)) {
      columns.back().update({{"min", column.lowest}, {"max", column.highest}, {"mean", column.mean}});
      table.back().push_back(
          fmt::format("{:.10g} to {:.10g}, mean {:.4g}", column.lowest, column.highest, column.mean));
    }
  }
  if (json) {
    return print_json({{"rows", summary.rows},
                       {"bad_lines", summary.bad_lines},
                       {"label", summary.label.empty() ? Json() : Json(summary.label)},
                       {"labels", summary.labels},
                       {"columns", columns}});
  }
  print(fmt::format("{} rows; {}\n\n", format_count(summary.rows),
                    summary.label.empty()
                        ? (is_log ? "each is an interaction" : "no obvious label, so choose one with --label")
                        : (summary.labels.size() == 1 ? "the label is " : "the labels are ") +
                              detail::quote_some(summary.labels)));
  print_table(table);
}

void show_model(const Model& model, bool json) {
  const Schema& schema = model.schema();
  Json columns = Json::array();
  Json tables = Json::array();
  std::vector<std::vector<std::string>> rows = {{"column", "kind", "table", "rows", "dim"}};
  const std::vector<RowFormat> formats = model.row_formats();
  std::map<RowFormat, std::int64_t> table_parameters;
  for (const Table& table : model.tables()) {
    const RowFormat format = formats[tables.size()];
    tables.push_back(
        {{"name", table.name}, {"rows", table.rows}, {"dim", table.dim}, {"precision", name_of(format)}});
    table_parameters[format] += table.rows * table.dim;
  }
  for (const Column& column : schema.columns) {
    columns.push_back({{"name", column.name}, {"kind", name_of(column.kind)}});
    rows.push_back({column.name, describe_kind(column, columns.back())});
    if (column.join) columns.back()["joined_from"] = schema.joins[*column.join].name;
    if (!column.is_feature()) continue;
    const Table& table = *std::ranges::find(model.tables(), column.table, &Table::name);
    columns.back()["table"] = table.name;
    rows.back().insert(rows.back().end(), {table.name, format_count(table.rows), std::to_string(table.dim)});
  }
  const std::string_view kind = name_of(model.settings().model.kind);
  const std::string_view task =
      schema.is_recommender() ? "recommendation" : name_of(schema.label.task.value_or(Task{}));
  const TrainReport& report = model.report();
  if (json) {
    return print_json({{"model", kind},
                       {"task", task},
                       {"label", schema.label_text()},
                       {"labels", schema.label_texts()},
                       {"columns", columns},
                       {"tables", tables},
                       {"dense_parameters", model.dense_parameters()},
                       {"run", detail::to_json(report)}});
  }
  print(fmt::format("{} for {}, trained on {} rows for {} epochs\n", kind,
                    schema.item_column
                        ? "recommendation of " + detail::quote(schema.columns[*schema.item_column].name)
                        : detail::describe_labels(schema),
                    format_count(report.rows), report.best_epoch));
  std::vector<std::string> sizes;
  sizes.reserve(table_parameters.size());
  for (const auto& [format, count] : table_parameters)
    sizes.push_back(fmt::format("{} {}", format_count(count), name_of(format)));
  print(fmt::format("{} values in tables, {} in dense layers\n", detail::join(sizes, " and "),
                    format_count(model.dense_parameters())));
  if (report.valid) print("valid " + format_metrics(*report.valid) + '\n');
  if (report.test) print("test  " + format_metrics(*report.test) + '\n');
  print("\n");
  print_table(rows);
}

void run_inspect(Invocation& invocation) {
  const Paths paths = invocation.paths("PATH");
  if (paths.size() == 1 && detail::is_model_folder(paths.front())) {
    for (const config::Entry& entry : invocation.config.entries()) {
      const bool about_data = entry.key == "columns" || entry.key.find('.') != std::string::npos;
      if (about_data && entry.origin.starts_with("--"))
        detail::fail("{} applies to data, not to a model", entry.origin);
    }
    return show_model(Model(detail::read_model(paths.front(), {.optimizer_state = false},
                                               detail::Weights::verify_if_whole)),
                      invocation.has("--json"));
  }
  const detail::ProgramSettings settings = invocation.config.values();
  const DataSummary summary =
      inspect(paths, settings.read, settings.data, settings.columns, invocation.progress.handler());
  invocation.progress.clear();
  show_data(summary, !settings.data.item.empty(), invocation.has("--json"));
}

}  // namespace

Command inspect_command() {
  std::vector<Argument> arguments = {
      {"PATH", Arity::at_least_one, "DATA|MODEL", "Data files, or a model's folder"}};
  std::ranges::copy(column_arguments(), std::back_inserter(arguments));
  return {"inspect",
          "Show how a file is read, or what a model holds",
          "  holdall inspect clicks.csv --kind zip=category\n  holdall inspect run",
          std::move(arguments),
          {"read", "columns", "data.label", "data.more_labels", "data.ignore", "data.weight", "data.time",
           "data.user", "data.item", "data.counting_bytes", "data.temp_dir"},
          run_inspect};
}

}  // namespace holdall::cli
