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
#include "holdall/data/row_reader.h"
#include "holdall/data/spill.h"

namespace holdall::detail {

/// Quantiles come from a sample of at most this many rows.
inline constexpr double kQuantileRows = 100'000;

inline bool is_sampled(std::int64_t row, double share) { return unit_interval(random_bits(0, row)) < share; }

class RawStore {
 public:
  explicit RawStore(const std::string& temp_dir) : spill_(temp_dir) {}

  void append(std::span<const RawBlock> blocks) {
    const std::size_t first = blocks_.size();
    for (const RawBlock& block : blocks) blocks_.push_back({{}, std::exchange(rows_, rows_ + block.rows)});
    parallel_for(std::ssize(blocks),
                 [&](std::size_t i) { blocks_[first + i].extent = spill_.append(blocks[i].words); });
  }

  // Calls `visit(result, row, row number)` for every row, on all threads, with one Result for each block.
  // `gather` then gets the Results of some blocks at a time, in order.
  template <class Result, class Visit, class Gather>
  void scan(std::string_view stage, const ProgressHandler& progress, const Result& empty, const Visit& visit,
            const Gather& gather) const {
    const std::size_t per_round = blocks_per_round();
    for (std::size_t first = 0; first < blocks_.size(); first += per_round) {
      std::vector<Result> results(std::min(per_round, blocks_.size() - first));
      parallel_for(std::ssize(results), [&](std::size_t i) {
        std::int64_t number = blocks_[first + i].first_row;
        Result result = empty;
        for_each_row(spill_.read<std::uint64_t>(blocks_[first + i].extent),
                     [&](RawRow row) { visit(result, row, number++); });
        results[i] = std::move(result);
      });
      gather(results);
      if (progress)
        progress({stage, static_cast<double>(first) / static_cast<double>(blocks_.size()),
                  blocks_[first].first_row});
    }
  }

  std::int64_t rows() const { return rows_; }

 private:
  struct Block {
    Spill::Extent extent;
    std::int64_t first_row;
  };
  Spill spill_;
  std::vector<Block> blocks_;
  std::int64_t rows_ = 0;
};

}  // namespace holdall::detail
