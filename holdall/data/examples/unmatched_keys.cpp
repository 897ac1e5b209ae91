#include "holdall/data/examples/unmatched_keys.h"

#include <fmt/core.h>

#include "holdall/base/text.h"

namespace holdall::detail {

void UnmatchedKeys::Tally::count(const FeatureBlock& block) {
  rows += static_cast<std::int64_t>(block.rows());
  unmatched.resize(block.unmatched.size());
  for (std::size_t join = 0; join < unmatched.size(); ++join) unmatched[join] += block.unmatched[join];
}

void UnmatchedKeys::add(const Tally& tally) {
  if (unmatched_.empty()) return;
  rows_ += tally.rows;
  for (std::size_t join = 0; join < tally.unmatched.size(); ++join) unmatched_[join] += tally.unmatched[join];
}

void UnmatchedKeys::join(const Ranks& ranks) {
  if (unmatched_.empty()) return;
  rows_ = ranks.sum(rows_.load());
  for (std::atomic<std::int64_t>& count : unmatched_) count = ranks.sum(count.load());
}

std::vector<ColumnWarning> UnmatchedKeys::warnings(std::string_view input) const {
  std::vector<ColumnWarning> all;
  for (std::size_t number = 0; number < unmatched_.size(); ++number) {
    if (unmatched_[number] == 0) continue;
    const Join& join = encoder_.schema.joins[number];
    all.push_back(
        {join.name, Doubt::unmatched_keys,
         fmt::format(
             "{} of {} rows{}{} have a {} that the side file {} lacks, so its columns are empty for them",
             format_count(unmatched_[number]), format_count(rows_), input.empty() ? "" : " of ", input,
             quote(encoder_.schema.columns[join.key_column].name), quote(join.name))});
  }
  return all;
}

}  // namespace holdall::detail
