// Internal: which rows are held back for validation: those from a time on, or else a random share.
#pragma once

#include <optional>
#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

/// One side of a block's split.
struct RowShare {
  /// Those that are on this side.
  std::vector<std::uint32_t> rows() const;

  /// By row, its weight on this side, or -1 if it is on the other alone.
  std::vector<double> weights;
  /// By row, how many rows it stands for on this side.
  std::vector<std::uint32_t> uses;
};

struct Split {
  RowShare trained;
  RowShare held;
};

class Holdout {
 public:
  /// A collective. With a `share` of 0, nothing is held back, and neither are rows that join the input later.
  /// Rows that all have one time are an error, unless `may_share_a_time`: then chance decides.
  Holdout(const StoredInput& input, const Encoder& encoder, double share, std::uint64_t seed,
          bool may_share_a_time);

  bool holds_any() const { return share_ != 0; }
  bool is_by_time() const { return from_time_.has_value(); }
  /// `first_row` is the number of the block's first row. A row whose weight is a count is as many rows, each
  /// held back by its own chance.
  Split split(const FeatureBlock& block, std::int64_t first_row) const;

 private:
  double share_;
  std::int64_t rows_;
  std::uint64_t key_;
  bool are_weights_counts_;
  std::optional<double> from_time_;
};

}  // namespace holdall::detail
