#include "holdall/data/training/training_rows.h"

#include "holdall/base/fail.h"
#include "holdall/data/examples/feature_scan.h"

namespace holdall::detail {

void drop_bad_rows(StoredInput& input, const Encoder& encoder, const ReadOptions& read) {
  if (!read.skip_bad_lines) return;
  const Ranks& ranks = input.blocks.ranks;
  struct Cleaned {
    std::optional<StoredBlock> block;
    BadRows bad_rows;
  };
  std::vector<StoredBlock> blocks;
  BadRows bad = input.bad_lines;
  const std::int64_t all = input.blocks.rows() + ranks.sum(bad.count);
  scan_features(
      input, encoder, {.stage = "checking the rows", .keeps_bad_rows = true}, Cleaned(),
      [&](Cleaned& cleaned, ScannedBlock& scanned) {
        const StoredBlock& stored = *scanned.stored;
        const FeatureBlock& features = scanned.features;
        cleaned = {stored, features.bad_rows};
        cleaned.bad_rows.source = stored.source;
        if (features.is_good.empty()) return;
        scanned.columns.keep_rows(features.is_good);
        cleaned.block = input.blocks.write(scanned.columns, stored.source);
      },
      [&](const std::vector<Cleaned>& results) {
        for (const Cleaned& cleaned : results) {
          if (cleaned.block) blocks.push_back(*cleaned.block);
          bad.merge(cleaned.bad_rows);
        }
      });
  input.blocks.assign(std::move(blocks));

  const BadRows of_all = join_bad_rows(ranks, bad);
  if (ranks.is_first()) warn_of_bad_rows(of_all, all, "skipped");
  if (input.blocks.rows() == 0) fail("{} has no rows", input.name);
}

}  // namespace holdall::detail
