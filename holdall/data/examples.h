// Internal: examples on disk, and in batches for the model.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "holdall/data/encoder.h"
#include "holdall/data/spill.h"

namespace holdall::detail {

/// Examples in the layout of the operator and the dense layers.
struct ExampleBatch {
  /// Each pointer is to an example's first word.
  void assemble(std::span<const std::uint32_t* const> examples, std::span<const Feature> features);

  std::size_t size() const { return labels.size(); }

  std::vector<float> labels;
  std::vector<float> weights;
  /// `[examples, number features]`.
  std::vector<float> ranks;
  std::vector<std::int32_t> indices;
  std::vector<std::int32_t> offsets;
  /// Empty if no feature is a bag.
  std::vector<float> id_weights;

 private:
  std::vector<const std::uint32_t*> cursors_;
};

/// Appends a pointer to each example in `words`.
void list_examples(std::span<const std::uint32_t> words, std::vector<const std::uint32_t*>& examples);

/// Examples in chunks of a fixed number, so that no order depends on how a file's bytes fell.
class ExampleStore {
 public:
  explicit ExampleStore(const std::filesystem::path& temp_dir) : spill_(std::make_unique<Spill>(temp_dir)) {}

  void append(std::span<const std::uint32_t> words);
  /// Call this after the last `append`.
  void finish();

  std::int64_t size() const { return size_; }

 private:
  friend class ExampleStream;
  static constexpr std::int64_t kChunkExamples = 256;

  std::unique_ptr<Spill> spill_;
  std::vector<Spill::Extent> chunks_;
  std::vector<std::uint32_t> open_chunk_;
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

 private:
  void load_window();

  const ExampleStore& store_;
  std::optional<std::uint64_t> shuffle_key_;
  std::vector<Spill::Extent> chunks_;
  std::size_t chunks_per_window_;
  std::size_t next_chunk_ = 0;
  std::vector<std::uint32_t> words_;
  std::vector<const std::uint32_t*> examples_;
  std::size_t next_example_ = 0;
};

}  // namespace holdall::detail
