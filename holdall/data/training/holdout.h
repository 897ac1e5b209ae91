// Internal: which rows are held back for validation: those from a time on, or else a random share.
#pragma once

#include <cmath>
#include <optional>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/source/block_store.h"
#include "holdall/data/training/prepare.h"

namespace holdall::detail {

class Holdout {
 public:
  Holdout(const RawStore& raw, const Schema& schema, const PrepareOptions& options)
      : share_(options.hold_back ? options.data.holdout : 0), key_(random_bits(options.seed, 'h')) {
    if (share_ == 0 || !schema.time_column) return;
    std::vector<double> times;
    const double sampled = kQuantileRows / static_cast<double>(raw.rows());
    raw.scan(
        "ordering by time", options.progress, std::vector<double>(),
        [&](std::vector<double>& some, const CodedBlock& block, std::int64_t number) {
          for (const double time : block.times.reals()) {
            if (is_sampled(number++, sampled)) some.push_back(time);
          }
        },
        [&](const auto& results) {
          for (const auto& some : results) times.insert(times.end(), some.begin(), some.end());
        });
    times = gather_joined(options.group, "share_times()", std::move(times));
    std::ranges::sort(times);
    const auto later = std::ranges::upper_bound(times, times.front());
    if (later == times.end()) {
      fail("column {} has one time only, so no rows are the latest",
           quote(schema.columns[*schema.time_column].name));
    }
    const auto held =
        std::clamp<std::size_t>(std::llround(share_ * static_cast<double>(times.size())), 1, times.size());
    from_time_ = std::max(times[times.size() - held], *later);
  }

  /// The rows that are not held back. `number` is the first row's.
  Mask trained_rows(const CodedBlock& block, std::int64_t number) const {
    Mask trained;
    trained.reserve(block.rows());
    for (const double time : block.times.reals()) trained.push_back(holds(time, number++) ? 0 : 1);
    return trained;
  }

 private:
  bool holds(double time, std::int64_t number) const {
    return from_time_ ? time >= *from_time_ : share_ > 0 && unit_interval(random_bits(key_, number)) < share_;
  }

  double share_;
  std::uint64_t key_;
  std::optional<double> from_time_;
};

}  // namespace holdall::detail
