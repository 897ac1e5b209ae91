#include "holdall/data/infer/infer_schema.h"

#include <algorithm>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/column_survey.h"
#include "holdall/data/infer/normalisation.h"
#include "holdall/data/infer/side_columns.h"
#include "holdall/data/infer/sparse_columns.h"
#include "holdall/data/infer/tables.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/values/numbers.h"

namespace holdall::detail {
namespace {

// Fewer rows tell nothing of whether values recur.
constexpr std::int64_t kFewestOneOffRows = 100;

bool is_one_off(std::int64_t recurring, std::int64_t rows) {
  return rows >= kFewestOneOffRows && recurring * 500 <= rows;
}

class SchemaBuilder {
 public:
  SchemaBuilder(InferredInput& result, ColumnSurvey& survey, const StoreOptions& store,
                const RoleOptions& roles)
      : input_(result.input),
        schema_(result.schema),
        result_(result),
        survey_(survey),
        store_(store),
        roles_(roles),
        evidence_(survey.finish(input_)) {}

  void build_sparse() {
    SparseColumns found =
        schema_.format == FileFormat::libfm && schema_.normalises_sparse_rows
            ? columns_of_ids(input_)
            : columns_of_fields(schema_.format,
                                std::max<std::int64_t>(evidence_[kSparseCells].all.longest_list, 1),
                                store_.read);
    schema_.columns.resize(1);
    schema_.columns.insert(schema_.columns.end(), found.columns.begin(), found.columns.end());
    result_.fields = std::move(found.fields);
    const auto chosen = assign_roles(schema_, roles_, {input_.name});
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      Column& column = schema_.columns[index];
      const ColumnKind kind = chosen[index].value_or(column.kind);
      const bool is_number = column.kind == ColumnKind::number;
      if (kind == ColumnKind::vector ||
          (kind == ColumnKind::number ? !is_number : is_number && kind != ColumnKind::ignored))
        fail("{}: column {} of a libFM file holds {}, so it cannot be a {}", input_.name, quote(column.name),
             is_number ? "numbers" : "ids", name_of(kind));
      column.kind = kind;
    }
    for (BoundSource& source : input_.sources)
      source.binding = bind_columns(source.info, schema_, Purpose::training);
    set_styles();
  }

  void build_delimited() {
    const auto chosen = assign_roles(schema_, roles_, survey_.context);
    for (std::size_t index = 0; index < chosen.size(); ++index) evidence_[index].chosen = chosen[index];
    is_configured_.resize(chosen.size());
    const NameIndex names(names_of(schema_));
    for (const ColumnOptions& its : roles_.columns) {
      if (const auto column = names.find_or_count(its.name)) is_configured_[*column] = true;
    }
    for (const std::optional<std::size_t> column : {schema_.user_column, schema_.item_column}) {
      if (column) is_configured_[*column] = true;
    }
    ignore_unmeant_columns();
    if (roles_.earlier != nullptr) ignore_scarce_columns();
    choose_criteo_kinds(names);
    // A run of a release that took weights as factors is resumed with the columns that it had.
    if (schema_.weight_use != WeightUse::factor || roles_.earlier != nullptr) ignore_blank_columns();

    std::vector<SurveyRequest> requests;
    for (std::size_t index = 0; index < evidence_.size(); ++index) {
      if (const auto request = settle_by_statistics(index)) requests.push_back(*request);
    }
    set_styles(requests);
    const std::vector<ValueSurvey> surveys = survey_values(input_, schema_, requests, roles_.data);
    for (std::size_t i = 0; i < requests.size(); ++i) settle_by_survey(requests[i], surveys[i]);
    ignore_one_offs();
    for (std::size_t index = 0; index < evidence_.size(); ++index) finish_column(index);
  }

 private:
  template <class... Args>
  void note(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
    result_.notes.emplace_back(level, fmt::format(format, std::forward<Args>(args)...));
  }

  void ignore_unmeant_columns() {
    for (std::size_t index = 0; index < evidence_.size(); ++index) {
      ColumnEvidence& its = evidence_[index];
      const std::string& name = schema_.columns[index].name;
      // A separator at the end of each line makes a column without a name or values.
      const bool is_trailing = index != 0 && name.starts_with('c') &&
                               is_digits(std::string_view(name).substr(1)) &&
                               its.all.cells[Shape::empty] == input_.blocks.rows() &&
                               (index + 1 == evidence_.size() || schema_.columns[index + 1].is_partition);
      const bool has_row_numbers = survey_.row_numbers.contains(index);
      if (its.chosen || !(is_trailing || has_row_numbers || survey_.constant_partitions.contains(index)))
        continue;
      its.chosen = ColumnKind::ignored;
      if (has_row_numbers)
        note(LogLevel::info, "ignoring the first column, which has no name, as row numbers");
    }
  }

  // A kind that joins a model stays, so a few cells must not settle it.
  void ignore_scarce_columns() {
    std::vector<std::string> names;
    for (std::size_t index = 0; index < evidence_.size(); ++index) {
      ColumnEvidence& its = evidence_[index];
      if (its.chosen == ColumnKind::ignored ||
          input_.blocks.rows() - its.all.cells[Shape::empty] >= kFewestOneOffRows)
        continue;
      its.chosen = ColumnKind::ignored;
      names.push_back(schema_.columns[index].name);
    }
    if (!names.empty())
      note(LogLevel::info, "leaving out {} for now: a column is taken up once a run has {} values of it",
           quote_some(names), kFewestOneOffRows);
  }

  // They teach nothing, and the kind and the bins that they would get could not hold a later day's values.
  void ignore_blank_columns() {
    const std::int64_t rows = input_.blocks.rows();
    const std::int64_t fewest = std::min<std::int64_t>(rows / kFewestOneOffRows, 10);
    std::vector<std::size_t> blank;
    bool has_others = roles_.earlier != nullptr;
    for (std::size_t index = 0; index < evidence_.size(); ++index) {
      const ColumnEvidence& its = evidence_[index];
      const Column& column = schema_.columns[index];
      if (its.chosen == ColumnKind::ignored || its.chosen == ColumnKind::label) continue;
      const ShapeCounts& cells = its.all.cells;
      const bool is_one_number =
          its.all.is_constant() && cells.numbers() == rows && !may_hold_times(column.name, its);
      const bool is_blank =
          fewest != 0 &&
          (is_one_number || cells.all() - cells[Shape::empty] - cells[Shape::missing] < fewest);
      if (is_blank && !its.chosen && !is_configured_[index] &&
          std::ranges::count(schema_.columns, column.name, &Column::table) == 0) {
        blank.push_back(index);
      } else {
        has_others = true;
      }
    }
    if (blank.empty() || !has_others) return;
    std::vector<std::string> names;
    for (const std::size_t index : blank) {
      evidence_[index].chosen = ColumnKind::ignored;
      names.push_back(schema_.columns[index].name);
    }
    note(LogLevel::info, "ignoring {}, as next to empty or one number throughout; --kind keeps one",
         quote_some(names));
  }

  // Wherever they stand, and whatever stands beside them.
  void choose_criteo_kinds(const NameIndex& names) {
    const std::vector<std::string> wanted = criteo_names();
    if (!std::ranges::all_of(std::span(wanted).subspan(1),
                             [&](const std::string& name) { return names.find(name).has_value(); }))
      return;
    for (std::size_t position = 1; position < wanted.size(); ++position) {
      std::optional<ColumnKind>& chosen = evidence_[names.find(wanted[position]).value_or(0)].chosen;
      if (!chosen) chosen = position <= kCriteoNumbers ? ColumnKind::number : ColumnKind::category;
    }
  }

  std::optional<SurveyRequest> settle_by_statistics(std::size_t index) {
    Column& column = schema_.columns[index];
    const ColumnEvidence& its = evidence_[index];
    const std::optional<ColumnKind> kind = evident_kind(column.name, its);
    column.kind = kind.value_or(ColumnKind::number);
    column.normalisation = normalisation_for(its);
    SurveyRequest request{.column = index, .reads_numbers = !kind};
    // A table that is shared holds categories.
    request.reads_times = index == schema_.time_column ||
                          (may_hold_times(column.name, its) && (its.chosen || column.table.empty()));
    const bool may_be_one_off = kind == ColumnKind::category && !is_configured_[index] &&
                                is_one_off(its.all.recurring, input_.blocks.rows());
    request.counts_values = !kind || may_be_one_off || (request.reads_times && !its.is_named);
    return request.counts_values || request.reads_times ? std::optional(request) : std::nullopt;
  }

  // Each source's own numbers and dates tell its style, and where they do not, those of all sources.
  void set_styles(std::span<const SurveyRequest> requests = {}) {
    std::vector<bool> has_times(evidence_.size());
    for (const SurveyRequest& request : requests) has_times[request.column] = request.reads_times;
    std::vector<StyleEvidence> by_source(input_.sources.size());
    StyleEvidence all;
    for (std::size_t source = 0; source < by_source.size(); ++source) {
      for (std::size_t index = 0; index < evidence_.size(); ++index) {
        const StyleEvidence& its = evidence_[index].sources[source].style;
        const bool has_numbers =
            schema_.is_label(index) || index == schema_.weight_column ||
            (schema_.format == FileFormat::delimited && schema_.columns[index].kind == ColumnKind::number);
        if (has_numbers || has_times[index]) by_source[source].decimal += its.decimal;
        if (has_times[index]) by_source[source].date_order += its.date_order;
      }
      all += by_source[source];
    }
    schema_.decimal = store_.read.decimal ? store_.read.decimal : all.decimal.verdict<DecimalMark>();
    schema_.date_order =
        store_.read.date_order ? store_.read.date_order : all.date_order.verdict<DateOrder>();
    for (std::size_t source = 0; source < by_source.size(); ++source)
      input_.sources[source].style =
          style_for(input_.sources[source].info, store_.read, by_source[source], schema_);
  }

  void settle_by_survey(const SurveyRequest& request, const ValueSurvey& survey) {
    Column& column = schema_.columns[request.column];
    const ColumnEvidence& its = evidence_[request.column];
    if (request.reads_times) {
      const bool is_feature =
          its.chosen.value_or(ColumnKind::number) == ColumnKind::number && may_hold_times(column.name, its);
      if (is_feature) column.time_format = time_format_of(column.name, its, survey);
      if (request.column == schema_.time_column) {
        ColumnEvidence as_time = its;
        as_time.is_named = true;
        schema_.time_column_format = time_format_of("time", as_time, survey);
      }
      const TimeFormat format =
          request.column == schema_.time_column ? schema_.time_column_format : column.time_format;
      if (format != TimeFormat::none) add_time_normalisation(column.normalisation, format, survey);
      if (format != TimeFormat::none && survey.with_zone != 0 && survey.without_zone != 0) {
        note(LogLevel::warning,
             "column {} has {} times with a time zone and {} without, which are taken to be in UTC",
             quote(column.name), format_count(survey.with_zone), format_count(survey.without_zone));
      }
    }
    if (column.time_format != TimeFormat::none) {
      column.kind = ColumnKind::number;
      return;
    }
    if (request.reads_numbers) settle_whole_numbers(column, its, survey);
    if (request.counts_values && column.kind == ColumnKind::category && !is_configured_[request.column] &&
        is_one_off(survey.recurring, input_.blocks.rows()))
      one_offs_.push_back(request.column);
  }

  // Columns whose values never come again, such as row numbers, can teach nothing.
  void ignore_one_offs() {
    std::erase_if(one_offs_, [&](std::size_t index) {
      return std::ranges::count(schema_.columns, schema_.columns[index].name, &Column::table) != 0;
    });
    if (one_offs_.empty() ||
        (roles_.earlier == nullptr &&
         std::ranges::count_if(schema_.columns, &Column::is_feature) == std::ssize(one_offs_)))
      return;
    std::vector<std::string> names;
    for (const std::size_t index : one_offs_) {
      names.push_back(schema_.columns[index].name);
      schema_.columns[index].kind = ColumnKind::ignored;
      schema_.columns[index].has_both_readings = false;
    }
    note(LogLevel::info,
         "ignoring {}, whose values hardly ever occur twice; --kind COLUMN=category keeps one",
         quote_some(names));
  }

  void finish_column(std::size_t index) {
    Column& column = schema_.columns[index];
    const ColumnStatistics& all = evidence_[index].all;
    if (!column.is_feature() && index != schema_.time_column && index != schema_.group_column &&
        !schema_.is_key(index))
      column.normalisation = {};
    if (!column.is_feature()) return;
    column.is_flag = column.kind == ColumnKind::category && column.table.empty() &&
                     !schema_.is_recommender() && holds_flags(all);
    // RecBole's lists are separated by spaces.
    if (column.name.ends_with(":token_seq")) column.normalisation.separators = "| ";
    if (column.kind == ColumnKind::vector)
      column.length = std::max(vector_length(all), all.filled_lists == 0 ? 1 : 0);
    if (column.kind == ColumnKind::vector && column.length == 0)
      fail("column {} holds from {} to {} numbers in a row, but a vector has one length", quote(column.name),
           all.shortest_list, all.longest_list);
    if (column.is_optional) warn_of_absence(index);
    column.is_optional = column.is_optional || all.absent != 0;
    if (column.kind == ColumnKind::number && all.lowest_currency < all.highest_currency)
      note(LogLevel::warning, "column {} has amounts in several currencies, whose signs are passed over",
           quote(column.name));
    if (evidence_[index].chosen) return;
    if (column.kind == ColumnKind::list && all.items[Shape::amount] * 2 > all.items.all() &&
        all.shortest_list != all.longest_list) {
      note(LogLevel::warning,
           "column {} holds lists of {} to {} numbers; as a vector has one length, each number is read as a "
           "name",
           quote(column.name), all.shortest_list, all.longest_list);
    }
    if (column.kind == ColumnKind::category && all.cells[Shape::word] != 0) note_unit(index);
  }

  void warn_of_absence(std::size_t index) {
    const auto lacks = [&](const BoundSource& source) { return source.binding.columns[index] == kAbsent; };
    const BoundSource& first = *std::ranges::find_if(input_.sources, lacks);
    note(LogLevel::warning, "column {} counts as empty in the {} of {} inputs that lack it, such as {}",
         quote(schema_.columns[index].name), format_count(std::ranges::count_if(input_.sources, lacks)),
         format_count(std::ssize(input_.sources)), first.info.name);
  }

  // One block is enough for a note.
  void note_unit(std::size_t index) {
    if (input_.blocks.blocks().empty()) return;
    const StoredBlock& stored = input_.blocks.blocks().front();
    const std::size_t own = input_.sources[stored.source].binding.columns[index];
    if (!first_block_) first_block_ = input_.blocks.read(stored);
    const std::string_view example = own == kAbsent ? "" : number_with_unit(first_block_->columns[own]);
    if (example.empty()) return;
    note(LogLevel::info,
         "column {} holds numbers with a unit, such as {}, so it is read as a category; remove the unit to "
         "have it read as a number",
         quote(schema_.columns[index].name), quote(example));
  }

  StoredInput& input_;
  Schema& schema_;
  InferredInput& result_;
  const ColumnSurvey& survey_;
  const StoreOptions& store_;
  const RoleOptions& roles_;
  std::vector<ColumnEvidence> evidence_;
  std::vector<bool> is_configured_;
  std::vector<std::size_t> one_offs_;
  std::optional<ColumnBlock> first_block_;
};

void forget_normalisations(Schema& schema) {
  for (Column& column : schema.columns) {
    column.normalisation = {.separators = column.name.ends_with(":token_seq") ? "| " : "|"};
    column.has_both_readings = false;
    if (column.kind == ColumnKind::vector) column.kind = ColumnKind::list;
    if (column.is_partition || column.is_optional) column.kind = ColumnKind::ignored;
  }
}

}  // namespace

void settle_columns(InferredInput& result, ColumnSurvey& survey, const StoreOptions& store,
                    const RoleOptions& roles) {
  SchemaBuilder builder(result, survey, store, roles);
  result.schema.format == FileFormat::delimited ? builder.build_delimited() : builder.build_sparse();
}

InferredInput infer_schema(const Inputs& inputs, const StoreOptions& store, const RoleOptions& roles,
                           bool normalises) {
  ColumnSurvey survey(inputs, roles, store.read, !normalises);
  InferredInput result{store_input(inputs, store, survey), survey.schema};
  result.schema.normalises_sparse_rows = normalises && result.schema.format != FileFormat::delimited;
  result.schema.weight_use = normalises ? WeightUse::importance : WeightUse::factor;
  settle_columns(result, survey, store, roles);
  if (!normalises) forget_normalisations(result.schema);
  add_side_columns(result, store, roles);
  assign_tables(result.schema, result.input.name);
  return result;
}

}  // namespace holdall::detail
