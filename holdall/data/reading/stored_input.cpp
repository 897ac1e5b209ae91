#include "holdall/data/reading/stored_input.h"

#include <mutex>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

class StyleSurvey final : public RowSurvey {
 public:
  StyleSurvey(const Schema& schema, Purpose purpose) : schema_(schema), purpose_(purpose) {}

  const Schema* known() const override { return &schema_; }

  Selection open(BoundSource& source, bool) override {
    evidence.emplace_back();
    source.binding = bind_columns(source.info, schema_, purpose_);
    return selection_for(source.info, schema_, source.binding);
  }

  void add(const BoundSource& source, const ColumnBlock& block) override {
    const StyleEvidence its = style_evidence(block, schema_, source.binding);
    const std::scoped_lock lock(mutex_);
    evidence.back() += its;
  }

  /// By source.
  std::vector<StyleEvidence> evidence;

 private:
  const Schema& schema_;
  Purpose purpose_;
  std::mutex mutex_;
};

}  // namespace

StoredInput store_input(const Inputs& inputs, const StoreOptions& options, RowSurvey& survey) {
  StoredInput stored{.blocks = BlockStore(options.temp_dir, options.ranks, options.progress),
                     .name = inputs.front().name()};
  Reader reader(inputs, options.read, options.ranks, options.progress);
  std::vector<StoredBlock> blocks;
  bool has_weights = false;
  while (reader.open_next(survey.known())) {
    BoundSource& source = stored.sources.emplace_back(BoundSource{reader.source()});
    const Selection selection = survey.open(source, reader.is_at_last_source());
    has_weights = selection.weight_column != kAbsent;
    source.info.first_rows = {};
    reader.read(
        selection,
        [&](const ColumnBlock& block) {
          survey.add(source, block);
          return stored.blocks.write(block, stored.sources.size() - 1);
        },
        [&](const std::vector<StoredBlock>& some) { blocks.insert(blocks.end(), some.begin(), some.end()); });
  }
  reader.finish();
  stored.blocks.assign(std::move(blocks));
  stored.bad_lines = reader.bad_lines;
  if (stored.blocks.rows() != 0) return stored;
  warn_of_bad_rows(reader.bad_lines, reader.bad_lines.count, "skipped");
  fail("{} has {}", stored.name,
       stored.sources.empty() ? "a header but no rows"
       : has_weights          ? "no rows but those of weight 0"
                              : "no rows");
}

StoredInput store_input(const Inputs& inputs, const StoreOptions& options, const Schema& schema,
                        Purpose purpose) {
  StyleSurvey survey(schema, purpose);
  StoredInput stored = store_input(inputs, options, survey);
  options.ranks.merge_each("share_styles()", survey.evidence);
  for (std::size_t index = 0; index < stored.sources.size(); ++index) {
    BoundSource& source = stored.sources[index];
    source.style = style_for(source.info, options.read, survey.evidence[index], schema);
  }
  return stored;
}

}  // namespace holdall::detail
