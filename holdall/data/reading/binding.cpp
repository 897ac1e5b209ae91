#include "holdall/data/reading/binding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

bool is_needed(const Schema& schema, std::size_t column, Purpose purpose) {
  if (schema.columns[column].join) return false;
  if (schema.columns[column].is_feature() || schema.is_key(column)) return true;
  if (purpose == Purpose::prediction) return false;
  return schema.is_label(column) || column == schema.group_column || column == schema.weight_column ||
         (purpose == Purpose::training && column == schema.time_column);
}

// Whether it has a place in a file.
bool is_in_files(const Column& column) { return !column.is_partition && !column.join; }

bool is_by_name(const SourceInfo& source, const Schema& schema) {
  return source.has_header && (schema.header || source.kind == SourceKind::rows ||
                               names_columns(std::span(source.columns).first(source.own_columns()), schema));
}

bool could_be_label(std::string_view cell, const Label& label) {
  const std::optional<Number> number = number_of(Value::text(cell), {.takes_either_mark = true});
  if (!label.comparison.empty()) return !cell.empty() && (!to_number(label.operand) || number);
  if (!number || std::isnan(number->value)) return to_short_flag(cell).has_value();
  return label.task != Task::classification || number->value == label.negative ||
         number->value == label.positive;
}

// A file without a header that is one column short is taken to lack the label. If it lacks another column,
// each one between the two is read as its neighbour.
void check_lacks_label(const SourceInfo& source, const Schema& schema, std::span<const std::size_t> order) {
  const std::size_t place = std::ranges::find(order, schema.label.column) - order.begin();
  const auto is_feature = [&](std::size_t column) { return schema.columns[column].is_feature(); };
  const auto holds_labels = [&](std::size_t cell) {
    return std::ranges::all_of(source.first_rows, [&](const std::vector<std::string>& row) {
      return cell >= row.size() || could_be_label(row[cell], schema.label);
    });
  };
  const std::string shortness = source.name + " has no header and one column too few";
  // Many rows of a classifier's two labels do not pass for anything but a flag.
  constexpr std::size_t kTellingRows = 100;
  if (place + 1 < order.size() && source.first_rows.size() >= kTellingRows &&
      schema.label.comparison.empty() && schema.label.task == Task::classification && holds_labels(place)) {
    const Column& next = schema.columns[order[place + 1]];
    if (next.kind == ColumnKind::category && !next.is_flag) {
      fail(
          "{}, yet its column {} holds only labels, where {} would stand if the label were left out; give it "
          "a "
          "header, or all of its columns",
          shortness, place + 1, quote(next.name));
    }
  }
  for (std::size_t other = 0; other < order.size(); ++other) {
    const auto between =
        order.subspan(std::min(other, place), std::max(other, place) - std::min(other, place));
    if (is_feature(order[other]) || std::ranges::none_of(between, is_feature) ||
        !holds_labels(other < place ? place - 1 : place))
      continue;
    return log(
        LogLevel::warning,
        fmt::format(
            "{}, which is taken to be the label; if it is {}, the predictions are wrong, so give it a header",
            shortness, quote(schema.columns[order[other]].name)));
  }
}

// The schema's columns in the order in which a file without a header has them.
std::vector<std::size_t> order_by_position(const SourceInfo& source, const Schema& schema, Purpose purpose) {
  std::vector<std::size_t> order;
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    if (is_in_files(schema.columns[column])) order.push_back(column);
  }
  const auto is_label = [&](std::size_t column) { return schema.is_label(column); };
  const auto labels = static_cast<std::size_t>(std::ranges::count_if(order, is_label));
  // With a column that inputs may lack, nothing tells which one is missing.
  if (purpose == Purpose::prediction && labels != 0 &&
      std::ranges::none_of(order, [&](std::size_t column) { return schema.columns[column].is_optional; }) &&
      !schema.columns[schema.label.column].is_partition && source.own_columns() + labels == order.size()) {
    if (labels == 1) check_lacks_label(source, schema, order);
    std::erase_if(order, is_label);
  }
  if (source.own_columns() != order.size()) {
    fail("{} has {} columns and no header that names them, but the training data had {}", source.name,
         source.own_columns(), order.size());
  }
  return order;
}

std::optional<std::uint32_t> field_named(std::string_view name, FileFormat format) {
  const double number =
      name.starts_with('f') && is_digits(name.substr(1)) ? to_number(name.substr(1)).value_or(-1) : -1;
  const double field = number - (format == FileFormat::libfm ? 1 : 0);
  return field >= 0 && field < UINT32_MAX ? std::optional(static_cast<std::uint32_t>(field)) : std::nullopt;
}

Binding bind_sparse(const SourceInfo& source, const Schema& schema, Purpose purpose) {
  Binding binding{std::vector(schema.columns.size(), kAbsent)};
  if (source.kind != SourceKind::rows) {
    binding.columns.front() = purpose == Purpose::prediction ? kAbsent : kSparseLabel;
    binding.sparse.push_back({kSparseCells});
    return binding;
  }
  for (std::size_t column = 0; column < source.columns.size(); ++column) {
    const std::string& name = source.columns[column];
    if (name == schema.columns.front().name && purpose != Purpose::prediction)
      binding.columns.front() = column;
    if (const auto field = field_named(name, schema.format)) binding.sparse.push_back({column, field});
    if (name.starts_with('x') && is_digits(name.substr(1)))
      binding.sparse.push_back({column, {}, name.substr(1)});
  }
  if (binding.sparse.empty())
    fail("{} has no field such as \"f1\", in which a libFM model's cells are given", source.name);
  if (purpose != Purpose::prediction && binding.columns.front() == kAbsent)
    fail("{} has no field \"label\"", source.name);
  return binding;
}

}  // namespace

void check_format(const SourceInfo& source, const Schema& schema) {
  if (source.format == schema.format || source.kind == SourceKind::rows) return;
  const auto describe = [](FileFormat format) {
    return std::array{"CSV or TSV", "libFM", "libFFM"}.at(static_cast<std::size_t>(format));
  };
  fail("{} is {}, but the training data was {}", source.name,
       source.kind == SourceKind::table ? "a table" : describe(source.format), describe(schema.format));
}

std::vector<std::size_t> match_columns(const SourceInfo& source, const Schema& schema, Purpose purpose) {
  std::vector<std::string> names = source.columns;
  if (!is_by_name(source, schema)) {
    std::ranges::transform(order_by_position(source, schema, purpose), names.begin(),
                           [&](std::size_t column) { return schema.columns[column].name; });
  }
  const NameIndex given(names);
  const NameIndex trained(names_of(schema));
  std::vector<std::size_t> matches;
  for (std::size_t column = 0; column < schema.columns.size(); ++column) {
    const std::optional<std::size_t> match = given.find(schema.columns[column].name);
    // Where the training data had both "id" and "ID", one must not stand for the other.
    matches.push_back(match && trained.find(names[*match]) == column ? *match : kAbsent);
  }
  return matches;
}

Binding bind_columns(const SourceInfo& source, const Schema& schema, Purpose purpose,
                     std::span<const std::string> keep) {
  const std::string& file = source.name;
  const bool is_sparse = schema.format != FileFormat::delimited;
  check_format(source, schema);
  Binding binding =
      is_sparse ? bind_sparse(source, schema, purpose) : Binding{match_columns(source, schema, purpose)};
  binding.purpose = purpose;
  std::vector<std::string> names = is_sparse ? std::vector<std::string>{"label"} : source.columns;
  for (std::size_t column = 0; !is_sparse && column < schema.columns.size(); ++column) {
    const Column& its = schema.columns[column];
    std::size_t& match = binding.columns[column];
    if (match != kAbsent && !source.has_header) names[match] = its.name;
    if (!is_needed(schema, column, purpose)) {
      match = kAbsent;
    } else if (match == kAbsent && purpose == Purpose::evaluation && column == schema.weight_column &&
               !its.is_feature()) {
      log(LogLevel::warning,
          fmt::format("{} has no column {}, so each of its rows has weight 1", file, quote(its.name)));
    } else if (match == kAbsent && !its.is_optional) {
      const std::string hint = suggestion(its.name, source.columns);
      const bool may_lack_header =
          source.kind == SourceKind::text && hint.empty() && !names_columns(source.columns, schema);
      fail("{} has no column {}, which the training data had{}", file, quote(its.name),
           its.is_partition  ? " in its folders' names"
           : may_lack_header ? "; if its first line is no header, set read.header=false"
                             : hint);
    }
  }
  for (const std::string& name : keep)
    binding.kept.push_back(
        find_column(names, name, purpose == Purpose::prediction ? "to keep" : "to group by", file));
  return binding;
}

Selection selection_for(const SourceInfo& source, const Schema& schema, const Binding& binding) {
  Selection selection{Mask(source.columns.size())};
  for (const auto* columns : {&binding.columns, &binding.kept}) {
    for (const std::size_t column : *columns) {
      if (column != kAbsent) selection.columns[column] = 1;
    }
  }
  for (const SparseInput& input : binding.sparse) selection.columns[input.column] = 1;
  if (binding.purpose != Purpose::prediction) {
    if (schema.weight_column && schema.weight_use != WeightUse::factor)
      selection.weight_column = binding.columns[*schema.weight_column];
    return selection;
  }
  selection.keeps_bad_lines = true;
  selection.keeps_totals = source.kind != SourceKind::text;
  if (source.kind != SourceKind::text || schema.format != FileFormat::delimited) return selection;
  // Spreadsheets leave lines of bare separators. Where no label tells them from rows, each gets a prediction,
  // as to drop a row would shift all later ones.
  const bool has_all =
      std::ranges::count_if(schema.columns, is_in_files) == static_cast<std::ptrdiff_t>(source.own_columns());
  const std::size_t label = schema.label.column != kNoLabel && (is_by_name(source, schema) || has_all)
                                ? match_columns(source, schema, Purpose::evaluation)[schema.label.column]
                                : kAbsent;
  const std::vector<std::string>& first = source.first_rows.front();
  selection.has_empty_rows = label >= first.size() || first[label].empty();
  return selection;
}

std::vector<RequestColumn> request_columns(const Schema& schema) {
  // Where the ids find their own fields, any field may bring any of them.
  const bool is_pooled = schema.format == FileFormat::libfm && schema.normalises_sparse_rows;
  std::vector<RequestColumn> columns;
  for (const std::string& name : numbered_names("f", is_pooled ? kMostLibfmFields : 0))
    columns.push_back({name, false, true});
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    if (is_needed(schema, index, Purpose::prediction) && !(is_pooled && schema.is_bag(column)))
      columns.push_back({column.name, !is_pooled && !column.is_optional,
                         schema.is_bag(column) || column.kind == ColumnKind::vector});
  }
  return columns;
}

StyleEvidence style_evidence(const ColumnBlock& block, const Schema& schema, const Binding& binding) {
  StyleEvidence evidence;
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    const bool has_times = column.time_format != TimeFormat::none || index == schema.time_column;
    const bool has_numbers =
        !column.is_feature() || column.kind == ColumnKind::number || column.has_both_readings;
    if (binding.columns[index] == kAbsent || !(has_numbers || has_times)) continue;
    const TypedColumn& values = block.columns[binding.columns[index]];
    if (values.bytes.find_first_of(has_times ? ".,/-" : ".,") == std::string::npos) continue;
    const std::vector<std::uint32_t> uses = values.uses();
    for (std::size_t code = 0; code < uses.size(); ++code) {
      const Value value = values.value(code);
      if (value.type != ValueType::text) continue;
      evidence.add_number(value.bytes, uses[code]);
      if (has_times) evidence.add_date(value.bytes, uses[code]);
    }
  }
  return evidence;
}

Style style_for(const SourceInfo& source, const ReadOptions& options, const StyleEvidence& evidence,
                const Schema& schema) {
  Style style{.has_semicolons = source.has_semicolons};
  const bool is_by_row = source.kind == SourceKind::rows;
  // Programs write a point, so a comma that is set for files is no more than a hint for anything else.
  const bool is_hint = source.kind != SourceKind::text && options.decimal == DecimalMark::comma;
  style.decimal = options.decimal && !is_hint ? options.decimal : evidence.decimal.verdict<DecimalMark>();
  if (is_by_row || (!style.decimal && evidence.decimal.is_silent())) {
    style.decimal = options.decimal ? options.decimal : schema.decimal;
    style.is_decimal_borrowed = true;
    style.takes_either_mark = source.kind != SourceKind::text;
  }
  style.date_order = options.date_order ? options.date_order : evidence.date_order.verdict<DateOrder>();
  if (!options.date_order && (is_by_row || evidence.date_order.is_silent())) {
    style.date_order = schema.date_order;
    style.is_date_order_borrowed = true;
  }
  return style;
}

}  // namespace holdall::detail
