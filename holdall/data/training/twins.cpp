#include "holdall/data/training/twins.h"

#include <algorithm>

#include "holdall/data/examples/for_each_example.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

// Features that come more often than this are common, and no copies.
constexpr std::int64_t kMostCopies = 8;
constexpr std::int64_t kFewestRowsLeft = 50;

template <class Visit>
void visit_stored(const ExampleStore& store, const Visit& visit) {
  for_each_example(store, [&](Example example) {
    if (example) visit(example);
  });
}

// The label does not count, or the rows that are left would lean towards the rarer one.
std::uint64_t hash_of_features(Example example, ExampleTail tail) {
  return hash_of(std::as_bytes(example.feature_words(tail)), 0);
}

void keep_only(ExampleStore& store, std::vector<bool>::const_iterator is_kept, const Ranks& ranks,
               const std::string& temp_dir) {
  ExampleStore kept(temp_dir);
  visit_stored(store, [&](Example example) {
    if (*is_kept++) kept.append(example.words());
  });
  kept.finish(ranks);
  store = std::move(kept);
}

}  // namespace

std::int64_t drop_twins(TrainingData& data, const Ranks& ranks, const std::string& temp_dir) {
  HeldOut& held = data.held_out;
  const std::int64_t rows = held.validation_rows();
  if (rows == 0) return 0;
  const ExampleTail tail = ExampleTail::of(data.encoder.schema);
  std::vector<std::uint64_t> own;
  for (const ExampleStore* store : {&held.valid, &held.earlier})
    visit_stored(*store, [&](Example example) { own.push_back(hash_of_features(example, tail)); });
  std::vector<std::uint64_t> all = ranks.gather("share_held_rows()", own);
  std::ranges::sort(all);
  std::vector<std::int64_t> copies(all.size());
  visit_stored(data.train, [&](Example example) {
    const std::uint64_t hash = hash_of_features(example, tail);
    if (const auto found = std::ranges::lower_bound(all, hash); found != all.end() && *found == hash)
      ++copies[found - all.begin()];
  });
  ranks.sum_each(copies);

  std::vector<bool> is_kept;
  is_kept.reserve(own.size());
  for (const std::uint64_t hash : own) {
    const std::int64_t count = copies[std::ranges::lower_bound(all, hash) - all.begin()];
    is_kept.push_back(count == 0 || count > kMostCopies);
  }
  const auto twins = ranks.sum<std::int64_t>(std::ranges::count(is_kept, false));
  // With few columns and values, nearly every row has a twin by chance.
  if (twins == 0 || rows - twins < std::min(kFewestRowsLeft, rows / 2)) return 0;
  const auto first_earlier = is_kept.cbegin() + held.valid.own_size();
  for (HeldOut* its : {&held, data.held_out_at_start ? &*data.held_out_at_start : nullptr}) {
    if (its == nullptr) continue;
    keep_only(its->valid, is_kept.cbegin(), ranks, temp_dir);
    keep_only(its->earlier, first_earlier, ranks, temp_dir);
  }
  return twins;
}

}  // namespace holdall::detail
