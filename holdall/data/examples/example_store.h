// Internal: stored examples, and passes over them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/data/examples/layout.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/source/spill.h"

namespace holdall::detail {

/// Examples in chunks of a fixed number, so that no order depends on how a file's bytes fell, nor on the
/// number of ranks. A store is filled either by `append` or by `deal`.
class ExampleStore {
 public:
  explicit ExampleStore(const std::filesystem::path& temp_dir, std::size_t memory_bytes = 0)
      : spill_(std::make_unique<Spill>(temp_dir, memory_bytes)) {}

  /// These examples stay with this rank, and streams know nothing of the others'.
  void append(std::span<const std::uint32_t> words);
  /// A collective. The ranks give equally many blocks, which take turns in the files. Each example goes to
  /// the rank that owns it, and streams give an empty one for it on the others.
  void deal(const Ranks& ranks, std::vector<ExampleWords> blocks);
  /// A collective, after the last of those.
  void finish(const Ranks& ranks);

  /// A collective, after that. Each rank then has all examples, as a store of one process does.
  void replicate(const Ranks& ranks, const std::filesystem::path& temp_dir);

  /// Over all ranks.
  std::int64_t size() const { return size_; }
  std::int64_t own_size() const { return own_size_; }

 private:
  friend class ExampleStream;
  static constexpr std::int64_t kChunkExamples = 256;

  void close_chunks_before(std::int64_t example);

  std::unique_ptr<Spill> spill_;
  std::vector<Spill::Extent> chunks_;
  ExampleWords open_chunk_;
  /// How many ranks the examples are dealt among, and which of them this one is.
  int holders_ = 1;
  int holder_ = 0;
  /// How many a stream gives.
  std::int64_t length_ = 0;
  std::int64_t own_size_ = 0;
  std::int64_t size_ = 0;
  /// Over all ranks, once it is finished.
  std::int64_t bytes_ = 0;
};

/// One pass over a store. With a shuffle key, it takes chunks in a random order, a window of examples at a
/// time, and shuffles those. The order depends on the key and the window alone.
class ExampleStream {
 public:
  /// The window is `window_rows` examples, or fewer if those take more than 256 bytes each.
  explicit ExampleStream(const ExampleStore& store, std::optional<std::uint64_t> shuffle_key = {},
                         std::int64_t window_rows = 1 << 15);

  /// The next `count` examples, fewer at the end. They last until the next call.
  Examples next(std::size_t count);
  void skip(std::int64_t count);
  /// That many examples, or fewer if they take more than 256 bytes each.
  std::int64_t bounded_in_bytes(std::int64_t examples) const;

 private:
  void load_windows(std::size_t windows);
  /// Returns where each chunk starts. `words_` gets `left_over`, and then those that are not in memory.
  std::vector<const std::uint32_t*> load_chunks(std::span<const std::int64_t> chunks,
                                                const ExampleWords& left_over);

  const ExampleStore& store_;
  std::optional<std::uint64_t> shuffle_key_;
  /// Positions in the store.
  std::vector<std::int64_t> chunks_;
  std::size_t chunks_per_window_;
  std::size_t next_chunk_ = 0;
  Scratch<std::uint32_t> words_;
  std::vector<Example> examples_;
  std::size_t next_example_ = 0;
};

}  // namespace holdall::detail
