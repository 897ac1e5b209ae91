#include "holdall/data/infer/new_columns.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/infer/column_survey.h"
#include "holdall/data/infer/tables.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/vocabulary/feature.h"

namespace holdall::detail {
namespace {

// The earlier schema's columns are read as it says, and the others are surveyed as in a first run.
class GrowthSurvey final : public RowSurvey {
 public:
  GrowthSurvey(const Schema& earlier, ColumnSurvey& others)
      : styles(earlier, Purpose::training), earlier_(earlier), others_(others) {}

  const Schema* known() const override { return &earlier_; }

  Selection open(BoundSource& source, bool is_last) override {
    Selection selection = styles.open(source, is_last);
    BoundSource& shadow = shadows.emplace_back(BoundSource{source.info});
    const std::vector<std::size_t> matches = match_columns(source.info, earlier_, Purpose::training);
    for (std::size_t column = 0; column < matches.size(); ++column) {
      if (matches[column] != kAbsent) shadow.info.columns[matches[column]] = earlier_.columns[column].name;
    }
    shadow.info.has_header = true;
    const Mask unused = others_.open(shadow, is_last).columns;
    std::ranges::transform(selection.columns, unused, selection.columns.begin(), std::bit_or());
    shadow.info.first_rows = {};
    return selection;
  }

  void add(const BoundSource& source, const ColumnBlock& block) override {
    styles.add(source, block);
    others_.add(shadows.back(), block);
  }

  StyleSurvey styles;
  /// The sources as the survey of the other columns sees them.
  std::vector<BoundSource> shadows;

 private:
  const Schema& earlier_;
  ColumnSurvey& others_;
};

// `found` is the schema of the shadows.
void take_up(const Schema& found, std::span<const BoundSource> shadows, GrownInput& grown) {
  const Schema earlier = grown.schema;
  const NameIndex names(names_of(earlier));
  std::vector<std::string> told;
  for (std::size_t index = 0; index < found.columns.size(); ++index) {
    const Column& column = found.columns[index];
    if (!column.is_feature()) continue;
    const std::optional<std::size_t> known = names.find(column.name);
    const bool was_ignored = known && earlier.columns[*known].name == column.name;
    const std::size_t place = was_ignored ? known.value_or(0) : grown.schema.columns.size();
    (was_ignored ? grown.schema.columns[place] : grown.schema.columns.emplace_back()) = column;
    grown.schema.columns[place].is_optional = true;
    grown.taken_up.push_back(place);
    for (std::size_t source = 0; source < shadows.size(); ++source) {
      std::vector<std::size_t>& columns = grown.input.sources[source].binding.columns;
      columns.resize(grown.schema.columns.size(), kAbsent);
      columns[place] = shadows[source].binding.columns[index];
    }
    told.push_back(fmt::format("{} as a {}", quote(column.name), name_of(column.kind)));
  }
  if (told.empty()) return;
  if (!earlier.decimal) grown.schema.decimal = found.decimal;
  if (!earlier.date_order) grown.schema.date_order = found.date_order;
  assign_tables(grown.schema, grown.input.name);
  for (std::size_t index = 0; index < earlier.columns.size(); ++index) {
    const Column& before = earlier.columns[index];
    const Column& now = grown.schema.columns[index];
    if (before.is_feature() &&
        (now.width != before.width || now.has_both_readings != before.has_both_readings))
      fail("a new column cannot share the table {}, as that would change how {} is read", quote(now.table),
           quote(now.name));
  }
  grown.notes.emplace_back(
      LogLevel::info,
      fmt::format("taking up {}, which the starting model did not use; an input that lacks such "
                  "a column counts it as missing, and --ignore leaves one out",
                  join(told)));
}

void note_absent_names(const Schema& found, const RoleOptions& roles, GrownInput& grown) {
  std::vector<std::string> names = roles.data.ignore;
  for (const ColumnOptions& column : roles.columns) names.push_back(column.name);
  for (const Schema* schema : {&found, static_cast<const Schema*>(&grown.schema)}) {
    const NameIndex index(names_of(*schema));
    std::erase_if(names, [&](const std::string& name) { return index.find_or_count(name).has_value(); });
  }
  if (!names.empty())
    grown.notes.emplace_back(
        LogLevel::warning,
        fmt::format("this data has no column {}; what the settings say of it holds if it comes",
                    quote_some(names)));
}

}  // namespace

GrownInput grow_schema(const Inputs& inputs, const StoreOptions& store, const Schema& earlier,
                       const RoleOptions& roles, bool takes_up) {
  if (earlier.format != FileFormat::delimited)
    return {store_input(inputs, store, earlier, Purpose::training), earlier};
  const RoleOptions unused{roles.data, roles.columns, LabelNeed::optional, &earlier};
  ColumnSurvey others(inputs, unused, store.read, true);
  GrowthSurvey survey(earlier, others);
  InferredInput found{store_input(inputs, store, survey), others.schema};
  found.schema.header = earlier.header;
  found.input.sources.swap(survey.shadows);
  if (takes_up) settle_columns(found, others, store, unused);
  found.input.sources.swap(survey.shadows);

  GrownInput grown{std::move(found.input), earlier, {}, std::move(found.notes)};
  if (takes_up) take_up(found.schema, survey.shadows, grown);
  note_absent_names(found.schema, roles, grown);
  if (!grown.taken_up.empty()) {
    struct Found {
      std::size_t source;
      StyleEvidence evidence;
    };
    std::ranges::fill(survey.styles.evidence, StyleEvidence());
    grown.input.blocks.scan(
        "reading the new columns", Found(),
        [&](Found& its, const ColumnBlock& block, const StoredBlock& stored) {
          its = {stored.source,
                 style_evidence(block, grown.schema, grown.input.sources[stored.source].binding)};
        },
        [&](const std::vector<Found>& round) {
          for (const Found& its : round) survey.styles.evidence[its.source] += its.evidence;
        });
  }
  survey.styles.set_styles(grown.input, store, grown.schema);
  return grown;
}

}  // namespace holdall::detail
