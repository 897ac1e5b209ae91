#include "holdall/data/infer/column_survey.h"

#include <algorithm>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/reading/row_faults.h"
#include "holdall/data/values/labels.h"

namespace holdall::detail {
namespace {

std::set<std::string> keys_that_never_vary(const Inputs& inputs) {
  std::map<std::pair<std::string, std::string>, std::size_t> files;
  for (const Input& input : inputs) {
    for (const auto& folder : input.partition()) ++files[folder];
  }
  std::set<std::string> keys;
  for (const auto& [folder, count] : files) {
    if (count == inputs.size()) keys.insert(folder.first);
  }
  return keys;
}

// Enough to refuse at once a file that has no label. All rows then decide.
bool may_start_with_labels(const SourceInfo& source) {
  ColumnBuilder first;
  for (const std::vector<std::string>& row : source.first_rows) first.add(Value::text(row.front()));
  const ColumnStatistics statistics = statistics_of(first.finish(), false).column;
  return statistics.labels * 2 >= statistics.cells.all() - statistics.cells[Shape::empty];
}

}  // namespace

ColumnSurvey::ColumnSurvey(const Inputs& inputs, const RoleOptions& options, const ReadOptions& read,
                           bool keeps_weightless_rows)
    : options_(options),
      skips_bad_lines_(read.skip_bad_lines),
      keeps_weightless_rows_(keeps_weightless_rows),
      constant_folder_keys_(keys_that_never_vary(inputs)) {}

std::vector<std::size_t> ColumnSurvey::add_columns(const SourceInfo& source) {
  const bool is_first = sources_.empty();
  std::vector<std::size_t> matches =
      is_first ? std::vector<std::size_t>() : match_columns(source, schema, Purpose::training);
  Mask is_matched(source.columns.size());
  for (std::size_t column = 0; column < matches.size(); ++column) {
    if (matches[column] != kAbsent) is_matched[matches[column]] = 1;
    if (matches[column] != kAbsent) continue;
    if (schema.is_label(column) || column == schema.group_column || column == schema.weight_column ||
        column == schema.time_column || column == schema.user_column || column == schema.item_column ||
        schema.is_key(column)) {
      fail("{} has no column {}, which {} has{}", source.name, quote(schema.columns[column].name),
           context.file, suggestion(schema.columns[column].name, source.columns));
    }
    schema.columns[column].is_optional = true;
  }
  for (std::size_t own = 0; own < source.columns.size(); ++own) {
    if (is_matched[own] != 0) continue;
    const bool is_partition = own >= source.own_columns();
    const bool is_constant = is_partition && constant_folder_keys_.contains(source.columns[own]);
    if (own == 0 && source.is_first_column_unnamed) row_numbers.insert(matches.size());
    if (is_constant) constant_partitions.insert(matches.size());
    context.is_unlikely.push_back(!is_first || is_constant);
    schema.columns.push_back(
        {.name = source.columns[own], .is_partition = is_partition, .is_optional = !is_first});
    matches.push_back(own);
  }
  return matches;
}

Selection ColumnSurvey::open(BoundSource& source, bool is_last) {
  const SourceInfo& info = source.info;
  if (sources_.empty()) {
    schema = {.format = info.format, .header = info.has_header};
    context = {.file = info.name, .starts_with_labels = may_start_with_labels(info)};
    if (info.columns.size() < 2) {
      fail(
          "{} has one column, {}; if its cells are separated in an unusual way, set read.delimiter, or if "
          "that is a title, read.skip_lines",
          info.name, quote(info.columns.front()));
    }
  }
  check_format(info, schema);
  const bool is_sparse = schema.format != FileFormat::delimited;
  if (is_sparse && info.kind == SourceKind::rows)
    fail("{} cannot be trained on together with libFM files", info.name);
  source.binding.columns = add_columns(info);
  columns_.resize(schema.columns.size());
  sources_.emplace_back(schema.columns.size());

  context.has_all_columns = is_last && !is_sparse;
  chosen_ = assign_roles(schema, options_, context);
  Selection selection{Mask(info.columns.size())};
  for (std::size_t column = 0; column < chosen_.size(); ++column) {
    std::size_t& own = source.binding.columns[column];
    const bool has_part = column == schema.weight_column || column == schema.time_column ||
                          column == schema.group_column || schema.is_key(column);
    if (chosen_[column] == ColumnKind::ignored && !has_part && !is_sparse) own = kAbsent;
    if (own != kAbsent) selection.columns[own] = 1;
  }
  if (schema.weight_column && !keeps_weightless_rows_)
    selection.weight_column = source.binding.columns[*schema.weight_column];
  return selection;
}

// A label that no style can read is reported at once, and not after all files are read.
void ColumnSurvey::check_labels(const BoundSource& source, const ColumnBlock& block) const {
  if (skips_bad_lines_ || schema.label.column == kNoLabel || (!schema.header && options_.data.label.empty()))
    return;
  RowFaults faults(source.info, block);
  for (std::size_t index = 0; index < schema.label_count(); ++index) {
    const Label& label = schema.label_at(index);
    faults.for_each_value(block.columns[source.binding.columns[label.column]],
                          schema.columns[label.column].name, [&](std::size_t, Value value) {
                            label_of(value, label,
                                     {.decimal = DecimalMark::point, .takes_either_mark = true});
                          });
  }
  if (faults.bad_rows.count != 0) throw ValueError(faults.bad_rows.first_fault);
}

void ColumnSurvey::add(const BoundSource& source, const ColumnBlock& block) {
  check_labels(source, block);
  std::vector<BlockStatistics> found(chosen_.size());
  for (std::size_t column = 0; column < chosen_.size(); ++column) {
    if (const std::size_t own = source.binding.columns[column]; own != kAbsent)
      found[column] = statistics_of(
          block.columns[own], chosen_[column] == ColumnKind::list || chosen_[column] == ColumnKind::vector);
  }
  const std::scoped_lock lock(mutex_);
  for (std::size_t column = 0; column < found.size(); ++column) {
    columns_[column] += found[column].column;
    sources_.back()[column] += found[column].source;
  }
}

std::vector<ColumnEvidence> ColumnSurvey::finish(StoredInput& input) {
  const Ranks& ranks = input.blocks.ranks;
  ranks.merge_each("share_statistics()", columns_);
  std::vector<SourceStatistics> all;
  for (std::size_t source = 0; source < sources_.size(); ++source) {
    sources_[source].resize(columns_.size());
    all.insert(all.end(), sources_[source].begin(), sources_[source].end());
    sources_[source] = {};
    input.sources[source].binding.columns.resize(columns_.size(), kAbsent);
  }
  ranks.merge_each("share_styles()", all);

  std::vector<ColumnEvidence> evidence;
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    ColumnEvidence& its = evidence.emplace_back(ColumnEvidence{columns_[column]});
    its.is_named = schema.header || schema.columns[column].is_partition;
    // A source that lacks the column has as many empty cells.
    const std::int64_t lacking = input.blocks.rows() - its.all.cells.all();
    its.all.cells[Shape::empty] += lacking;
    its.all.recurring += lacking > 1 ? lacking : 0;
    for (std::size_t source = 0; source < sources_.size(); ++source)
      its.sources.push_back(all[source * columns_.size() + column]);
  }
  context.has_all_columns = true;
  context.starts_with_labels = columns_.front().labels * 100 >= input.blocks.rows() * 99;
  return evidence;
}

}  // namespace holdall::detail
