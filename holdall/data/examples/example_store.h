// Internal: examples on disk, and in batches for the model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/data/examples/encoder.h"
#include "holdall/data/source/spill.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// Examples in the layout of the operator and the dense layers.
struct ExampleBatch {
  /// Each pointer is to an example's first word, or null for one that another rank has.
  void assemble(std::span<const std::uint32_t* const> examples, std::span<const Feature> features);

  std::size_t size() const { return labels.size(); }

  /// The size with the other ranks' examples, and where this rank's stand among those.
  std::size_t whole_size = 0;
  std::vector<std::uint32_t> positions;
  std::vector<float> labels;
  std::vector<float> weights;
  /// `[examples, number features]`.
  std::vector<float> ranks;
  std::vector<std::int32_t> indices;
  std::vector<std::int32_t> offsets;
  /// Empty if no feature is a bag.
  std::vector<float> id_weights;

 private:
  /// Sets `next_ids_`, and returns the number of all ids.
  std::size_t place_features(std::span<const Feature> features, bool has_bags);
  void fill_tile(std::size_t first, std::size_t count, std::span<const Feature> features,
                 std::size_t numbers);

  std::vector<const std::uint32_t*> cursors_;
  /// Where in `indices` each feature goes on.
  std::vector<std::size_t> next_ids_;
  bool offsets_count_up_ = false;
};

/// Appends a pointer to each example in `words`.
void list_examples(std::span<const std::uint32_t> words, std::vector<const std::uint32_t*>& examples);

/// Examples in chunks of a fixed number, so that no order depends on how a file's bytes fell, nor on the
/// number of ranks. A store is filled either by `append` or by `deal`.
class ExampleStore {
 public:
  explicit ExampleStore(const std::filesystem::path& temp_dir) : spill_(std::make_unique<Spill>(temp_dir)) {}

  /// These examples stay with this rank, and streams know nothing of the others'.
  void append(std::span<const std::uint32_t> words);
  /// A collective. The ranks give equally many blocks, which take turns in the files. Example i of all goes
  /// to rank i modulo the ranks, and streams give null for it on the others.
  void deal(const distributed::ProcessGroup& group, std::span<const std::span<const std::uint32_t>> blocks);
  /// A collective, after the last of those.
  void finish(const distributed::ProcessGroup& group);

  /// Over all ranks.
  std::int64_t size() const { return size_; }
  std::int64_t own_size() const { return own_size_; }

 private:
  friend class ExampleStream;
  static constexpr std::int64_t kChunkExamples = 256;

  void close_chunks_before(std::int64_t example);

  std::unique_ptr<Spill> spill_;
  std::vector<Spill::Extent> chunks_;
  std::vector<std::uint32_t> open_chunk_;
  /// Of the `length_` examples that a stream gives, it holds `first_`, `first_ + step_` and so on.
  std::int64_t length_ = 0;
  std::int64_t first_ = 0;
  std::int64_t step_ = 1;
  std::int64_t own_size_ = 0;
  std::int64_t size_ = 0;
};

/// One pass over a store. With a shuffle key, it takes chunks in a random order, `window` examples at a
/// time, and shuffles those. The order depends on the key and the window alone.
class ExampleStream {
 public:
  explicit ExampleStream(const ExampleStore& store, std::optional<std::uint64_t> shuffle_key = {},
                         std::int64_t window = 1 << 15);

  /// The next `count` examples, fewer at the end. They last until the next call.
  std::span<const std::uint32_t* const> next(std::size_t count);
  void skip(std::int64_t count);

 private:
  void load_windows(std::size_t windows);

  const ExampleStore& store_;
  std::optional<std::uint64_t> shuffle_key_;
  /// Positions in the store.
  std::vector<std::int64_t> chunks_;
  std::size_t chunks_per_window_;
  std::size_t next_chunk_ = 0;
  Scratch<std::uint32_t> words_;
  std::vector<const std::uint32_t*> examples_;
  std::size_t next_example_ = 0;
};

}  // namespace holdall::detail
