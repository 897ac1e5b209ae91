// Internal: noticing a column whose values the model does not know, as when an input spells them another way.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/io/file.h"

namespace holdall::detail {

/// Counts by column the ids that have no row, and the numbers that lie far outside the training data's.
/// Threads may share it.
class UnknownValues {
 public:
  /// What some rows would add to one column.
  struct ColumnTally {
    struct Sampled {
      std::uint64_t marked_key = kEmpty;
      std::string text;
    };

    std::int64_t values = 0;
    std::int64_t unknown = 0;
    /// By bucket, where they have a lower key than the column's sample.
    std::map<std::size_t, Sampled> lower_keys;
  };
  using Tally = std::vector<ColumnTally>;

  explicit UnknownValues(const Encoder& encoder);

  /// The block is encoded, and has its ids' texts. `row_uses` is as for `FeatureValues::uses`.
  void add(const FeatureBlock& block, std::span<const std::uint32_t> row_uses = {});
  /// The same in two steps, for rows that may yet be refused.
  void count(const FeatureBlock& block, std::span<const std::uint32_t> row_uses, Tally& tally) const;
  void add(const Tally& tally);
  /// A collective, after the last `add`.
  void join(const Ranks& ranks);

  /// Warns of each column that has far more unknown values than validation had, or than training had rare
  /// ones. `ids` is the model's file of the ids' texts, or null. `input` may name what has been read.
  void warn(WarningsOnce& warnings, const File* ids, std::string_view input = {});
  /// Makes the shares that it has counted those of the schema's columns.
  void store_in(Schema& schema) const;

  struct Total {
    std::string_view column;
    std::int64_t values = 0;
    std::int64_t unknown = 0;
  };
  std::vector<Total> totals() const;

 private:
  static constexpr std::size_t kBuckets = 256;
  static constexpr std::uint64_t kEmpty = UINT64_MAX;

  /// A sample of the distinct ids, whatever their order: each bucket has the lowest key of those that fall in
  /// it. A key's last bit is replaced by whether the id is unknown.
  struct Counts {
    Counts() { lowest_keys.fill(kEmpty); }
    void operator+=(const Counts& other);
    void set(std::size_t bucket, std::uint64_t marked_key);

    std::int64_t values = 0;
    std::int64_t unknown = 0;
    int sampled = 0;
    int sampled_unknown = 0;
    std::array<std::uint64_t, kBuckets> lowest_keys;
  };

  struct Watched {
    explicit Watched(std::size_t its_feature) : feature(its_feature) {}

    std::size_t feature;
    mutable std::mutex mutex;
    Counts counts;
    /// Of the sample's unknown ids, by bucket.
    std::map<std::size_t, std::string> texts;
    /// What was counted before the counts last started anew.
    Total earlier;
    std::optional<UnknownShares> usual;
  };

  bool is_unusual(Watched& watched) const;

  const Encoder& encoder_;
  std::deque<Watched> watched_;
};

}  // namespace holdall::detail
