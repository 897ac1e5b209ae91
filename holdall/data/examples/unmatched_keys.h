// Internal: counting the rows whose keys a side file lacks.
#pragma once

#include <atomic>
#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// Threads may share it.
class UnmatchedKeys {
 public:
  struct Tally {
    void count(const FeatureBlock& block);

    std::int64_t rows = 0;
    /// By join.
    std::vector<std::int64_t> unmatched;
  };

  explicit UnmatchedKeys(const Encoder& encoder)
      : encoder_(encoder), unmatched_(encoder.schema.joins.size()) {}

  void add(const FeatureBlock& block) {
    add(Tally{static_cast<std::int64_t>(block.rows()), block.unmatched});
  }
  void add(const Tally& tally);
  /// A collective, after the last `add`.
  void join(const Ranks& ranks);
  /// One for each side file that lacks any. `input` may name what has been read.
  std::vector<ColumnWarning> warnings(std::string_view input) const;

 private:
  const Encoder& encoder_;
  std::atomic<std::int64_t> rows_ = 0;
  std::vector<std::atomic<std::int64_t>> unmatched_;
};

}  // namespace holdall::detail
