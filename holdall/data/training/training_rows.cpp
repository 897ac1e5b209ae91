#include "holdall/data/training/training_rows.h"

#include "holdall/base/fail.h"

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
  input.blocks.scan(
      "checking the rows", Cleaned(),
      [&](Cleaned& cleaned, ColumnBlock& block, const StoredBlock& stored) {
        const FeatureBlock features = encoder.read(input.sources[stored.source], block, Depth::features);
        cleaned = {stored, features.bad_rows};
        cleaned.bad_rows.source = stored.source;
        if (features.is_good.empty()) return;
        block.keep_rows(features.is_good);
        cleaned.block = input.blocks.write(block, stored.source);
      },
      [&](const std::vector<Cleaned>& results) {
        for (const Cleaned& cleaned : results) {
          if (cleaned.block) blocks.push_back(*cleaned.block);
          bad.merge(cleaned.bad_rows);
        }
      });
  input.blocks.assign(std::move(blocks));

  const auto places = ranks.gather("share_bad_lines()",
                                   std::vector<std::array<std::int64_t, 3>>{
                                       {bad.count, static_cast<std::int64_t>(bad.source), bad.first_line}});
  const std::vector<std::string> faults = ranks.gather("share_faults()", bad.first_fault);
  BadRows of_all;
  for (std::size_t rank = 0; rank < places.size(); ++rank)
    of_all.merge({places[rank][0], static_cast<std::size_t>(places[rank][1]), places[rank][2], faults[rank]});
  if (ranks.is_first()) warn_of_bad_rows(of_all, all, "skipped");
  if (input.blocks.rows() == 0) fail("{} has no rows", input.name);
}

}  // namespace holdall::detail
