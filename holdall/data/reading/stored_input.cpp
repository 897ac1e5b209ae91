#include "holdall/data/reading/stored_input.h"

#include <atomic>

#include "holdall/base/fail.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

// A column goes by its name, or without a header by its place.
std::vector<std::uint64_t> column_keys(const SourceInfo& source, const Mask& selected) {
  std::vector<std::uint64_t> keys(selected.size());
  for (std::size_t column = 0; column < keys.size(); ++column) {
    if (selected[column] != 0)
      keys[column] = key_of(source.has_header ? source.columns[column] : std::to_string(column)) | 1;
  }
  return keys;
}

}  // namespace

Selection StyleSurvey::open(BoundSource& source, bool) {
  evidence.emplace_back();
  source.binding = bind_columns(source.info, schema_, purpose_);
  return selection_for(source.info, schema_, source.binding);
}

void StyleSurvey::add(const BoundSource& source, const ColumnBlock& block) {
  const StyleEvidence its = style_evidence(block, schema_, source.binding);
  const std::scoped_lock lock(mutex_);
  evidence.back() += its;
}

void StyleSurvey::set_styles(StoredInput& input, const StoreOptions& options, const Schema& schema) {
  options.ranks.merge_each("share_styles()", evidence);
  for (std::size_t index = 0; index < input.sources.size(); ++index) {
    BoundSource& source = input.sources[index];
    source.style = style_for(source.info, options.read, evidence[index], schema);
  }
}

StoredInput store_input(const Inputs& inputs, const StoreOptions& options, RowSurvey& survey) {
  StoredInput stored{
      .blocks = BlockStore(options.temp_dir, options.ranks, options.progress, options.memory_bytes),
      .name = inputs.front().name()};
  Reader reader(inputs, options.read, options.ranks, options.progress, options.temp_dir);
  std::vector<StoredBlock> blocks;
  bool has_weights = false;
  std::atomic<std::uint64_t> checksum = 0;
  while (reader.open_next(survey.known())) {
    BoundSource& source = stored.sources.emplace_back(BoundSource{reader.source()});
    const Selection selection = survey.open(source, reader.is_at_last_source());
    reader.fetch_shares(survey.known());
    has_weights = selection.weight_column != kAbsent;
    source.info.first_rows = {};
    const std::vector<std::uint64_t> keys = column_keys(source.info, selection.columns);
    reader.read(
        selection,
        [&](const ColumnBlock& block) {
          survey.add(source, block);
          if (options.takes_checksum) checksum += sum_of_rows(block, keys);
          return stored.blocks.write(block, stored.sources.size() - 1);
        },
        [&](const std::vector<StoredBlock>& some) { blocks.insert(blocks.end(), some.begin(), some.end()); });
  }
  reader.finish();
  stored.blocks.assign(std::move(blocks));
  stored.checksum = options.ranks.sum(checksum.load());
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
  survey.set_styles(stored, options, schema);
  return stored;
}

}  // namespace holdall::detail
