// Internal: the parsed rows of the training files, on disk.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/data/progress.h"
#include "holdall/data/raw_rows.h"
#include "holdall/data/reading/reader.h"
#include "holdall/data/source/column_block.h"
#include "holdall/data/source/spill.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

/// Quantiles come from a sample of at most this many rows.
inline constexpr double kQuantileRows = 100'000;

inline bool is_sampled(std::int64_t row, double share) { return unit_interval(random_bits(0, row)) < share; }

/// With several ranks it holds this one's blocks, and rows are numbered as in the files.
class RawStore {
 public:
  RawStore(std::vector<Feature> features, const std::string& temp_dir, distributed::ProcessGroup group)
      : features_(std::move(features)), spill_(temp_dir), group_(std::move(group)) {}

  /// What the blocks must be coded by.
  const std::vector<Feature>& features() const { return features_; }

  void append(std::span<const RawBlock> blocks) {
    for (const RawBlock& block : blocks) blocks_.push_back({spill_.append(block.coded), block.rows});
  }

  // A collective, after the last `append`.
  void finish() {
    most_blocks_ = combined(group_, blocks_.size(), distributed::ReduceOp::max);
    per_round_ = combined(group_, blocks_per_round(), distributed::ReduceOp::max);
    std::vector<std::int64_t> rows(most_blocks_);
    std::ranges::transform(blocks_, rows.begin(), &Block::rows);
    rows = gather_joined(group_, "count_rows()", std::move(rows));
    for (std::size_t index = 0; index < most_blocks_; ++index) {
      for (int rank = 0; rank < group_.size(); ++rank) {
        if (rank == group_.rank() && index < blocks_.size()) blocks_[index].first_row = rows_;
        rows_ += rows[rank * most_blocks_ + index];
      }
    }
  }

  // Calls `visit(result, block, its first row's number)` on all threads, with one Result for each block.
  // `gather` then gets the Results of some blocks at a time, in order. It runs equally often on all
  // ranks, with equally many Results, so it may communicate. One that has work for one thread alone runs
  // beside the next blocks' visits, if there is one rank.
  template <class Result, class Visit, class Gather>
  void scan(std::string_view stage, const ProgressHandler& progress, const Result& empty, const Visit& visit,
            const Gather& gather, bool is_gather_serial = false) const {
    const bool overlaps = is_gather_serial && group_.size() == 1;
    std::vector<Result> earlier;
    for (std::size_t first = 0; first < most_blocks_; first += per_round_) {
      std::vector<Result> results(std::min(per_round_, most_blocks_ - first), empty);
      parallel_for(std::ssize(results) + 1, [&](std::size_t task) {
        if (task == 0) return earlier.empty() ? void() : gather(earlier);
        const std::size_t i = task - 1;
        if (first + i >= blocks_.size()) return;
        const auto words = spill_.read<std::uint64_t>(blocks_[first + i].extent);
        Result result = empty;
        visit(result, CodedBlock(words, features_), blocks_[first + i].first_row);
        results[i] = std::move(result);
      });
      overlaps ? earlier.swap(results) : gather(results);
      if (progress && first < blocks_.size())
        progress({stage, static_cast<double>(first) / static_cast<double>(blocks_.size()),
                  blocks_[first].first_row});
    }
    if (!earlier.empty()) gather(earlier);
  }

  /// Of all ranks.
  std::int64_t rows() const { return rows_; }

 private:
  struct Block {
    Spill::Extent extent;
    std::int64_t rows = 0;
    std::int64_t first_row = 0;
  };
  std::vector<Feature> features_;
  Spill spill_;
  distributed::ProcessGroup group_;
  std::vector<Block> blocks_;
  std::size_t most_blocks_ = 0;
  std::size_t per_round_ = 1;
  std::int64_t rows_ = 0;
};

}  // namespace holdall::detail
