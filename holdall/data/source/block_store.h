// Internal: the blocks of an input, kept so that it is parsed once and can be gone through many times.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "holdall/base/parallel.h"
#include "holdall/data/progress.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/source/spill.h"

namespace holdall::detail {

/// How many blocks are in memory at once: enough to keep the threads busy.
inline std::size_t blocks_per_round() {
  return std::min(8 * static_cast<std::size_t>(get_num_threads()), std::size_t{128});
}

struct StoredBlock {
  Spill::Extent extent;
  /// The position of its source among the inputs.
  std::size_t source = 0;
  std::int64_t rows = 0;
  /// Its first row's number among those of all ranks.
  std::int64_t first_row = 0;
};

/// It holds this rank's blocks.
class BlockStore {
 public:
  BlockStore(const std::filesystem::path& temp_dir, Ranks its_ranks, ProgressHandler progress,
             std::size_t memory_bytes = 0)
      : ranks(std::move(its_ranks)),
        spill_(std::make_unique<Spill>(temp_dir, memory_bytes)),
        progress_(std::move(progress)) {}

  /// Several threads may write at once. The results go to `assign`, in the order of the input.
  StoredBlock write(const ColumnBlock& block, std::size_t source) const {
    const std::string bytes = serialise(block);
    return {spill_->append(std::as_bytes(std::span(bytes))), source, static_cast<std::int64_t>(block.rows())};
  }
  ColumnBlock read(const StoredBlock& stored) const {
    if (const std::byte* kept = spill_->in_memory(stored.extent))
      return deserialise({reinterpret_cast<const char*>(kept), stored.extent.bytes});
    const auto bytes = std::make_unique_for_overwrite<char[]>(stored.extent.bytes);
    spill_->read(stored.extent, bytes.get());
    return deserialise({bytes.get(), stored.extent.bytes});
  }

  /// A collective. These blocks take the place of any earlier ones.
  void assign(std::vector<StoredBlock> blocks) {
    blocks_ = std::move(blocks);
    std::vector<std::int64_t> rows(blocks_.size());
    std::ranges::transform(blocks_, rows.begin(), &StoredBlock::rows);
    const std::vector<std::int64_t> firsts = ranks.first_rows(std::move(rows));
    for (std::size_t block = 0; block < blocks_.size(); ++block) blocks_[block].first_row = firsts[block];
    rows_ = firsts.back();
    lowest_offsets_.resize(blocks_.size());
    std::uint64_t lowest = UINT64_MAX;
    for (std::size_t block = blocks_.size(); block-- > 0;)
      lowest_offsets_[block] = lowest = std::min(lowest, blocks_[block].extent.offset);
    most_blocks_ = ranks.max(blocks_.size());
    per_round_ = ranks.max(blocks_per_round());
  }

  /// Gives back the memory of this rank's first `count` blocks, which must not be read again.
  void release_first(std::size_t count) const {
    spill_->release_memory_before(count < blocks_.size() ? lowest_offsets_[count] : UINT64_MAX);
  }

  std::span<const StoredBlock> blocks() const { return blocks_; }
  /// Of all ranks.
  std::int64_t rows() const { return rows_; }

  /// Calls `visit(own, count)` with some of this rank's blocks at a time, equally often on all ranks. `count`
  /// is the most that any rank has then.
  template <class Visit>
  void for_each_round(std::string_view stage, const Visit& visit) const {
    for (std::size_t first = 0; first < most_blocks_; first += per_round_) {
      const std::size_t count = std::min(per_round_, most_blocks_ - first);
      const std::span<const StoredBlock> rest = blocks().subspan(std::min(first, blocks_.size()));
      visit(rest.first(std::min(count, rest.size())), count);
      if (progress_ && !rest.empty())
        progress_({stage, static_cast<double>(first) / static_cast<double>(blocks_.size()),
                   rest.front().first_row});
    }
  }

  /// Calls `visit(result, block, stored)` on all threads, with a copy of `empty` for each block. `gather`
  /// then gets the results of some blocks at a time, in order. It runs equally often on all ranks, with
  /// equally many results, so it may hold collectives. With `overlaps`, and one rank, it runs beside the next
  /// blocks' visits.
  template <class Result, class Visit, class Gather>
  void scan(std::string_view stage, const Result& empty, const Visit& visit, const Gather& gather,
            bool overlaps = false) const {
    std::vector<Result> earlier;
    for_each_round(stage, [&](std::span<const StoredBlock> own, std::size_t count) {
      std::vector<Result> results(count, empty);
      parallel_for(std::ssize(own) + 1, [&](std::size_t task) {
        if (task == 0) return earlier.empty() ? void() : gather(earlier);
        ColumnBlock block = read(own[task - 1]);
        Result result = empty;
        visit(result, block, own[task - 1]);
        results[task - 1] = std::move(result);
      });
      overlaps&& ranks.is_alone() ? earlier.swap(results) : gather(results);
    });
    if (!earlier.empty()) gather(earlier);
  }

  /// A collective. The items that `visit(items, block, stored)` appends, of all ranks.
  template <class T, class Visit>
  std::vector<T> collect(std::string_view stage, const Visit& visit) const {
    std::vector<T> all;
    scan(stage, std::vector<T>(), visit, [&](const Lists<T>& results) {
      for (const std::vector<T>& some : results) all.insert(all.end(), some.begin(), some.end());
    });
    return ranks.gather(std::string(stage), std::move(all));
  }

  Ranks ranks;

 private:
  std::unique_ptr<Spill> spill_;
  ProgressHandler progress_;
  std::vector<StoredBlock> blocks_;
  /// Of each block and those after it. Threads write blocks as they finish them, so the order is only rough.
  std::vector<std::uint64_t> lowest_offsets_;
  std::size_t most_blocks_ = 0;
  std::size_t per_round_ = 1;
  std::int64_t rows_ = 0;
};

}  // namespace holdall::detail
