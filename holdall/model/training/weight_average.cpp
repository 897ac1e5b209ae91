#include "holdall/model/training/weight_average.h"

#include <algorithm>
#include <span>
#include <vector>

#include "holdall/base/parallel.h"
#include "holdall/embedding/row_format.h"

namespace holdall::detail {

namespace {

// The dense layers, or one chunk of a table.
struct WeightPiece {
  std::optional<Chunk> chunk;
  RowFormat format = RowFormat::fp32;
  std::int64_t columns = 0;
  std::int64_t rows = 1;
  /// Its place in the average's file.
  std::uint64_t offset = 0;
};

template <class Visit>
void for_each_piece(const InferenceModel& model, const TableChunks& chunks, int threads, const Visit& visit) {
  std::vector<WeightPiece> pieces = {{.columns = static_cast<std::int64_t>(model.parameters.size())}};
  std::uint64_t end = model.parameters.span().size_bytes();
  for (std::size_t shard = 0; shard < chunks.shards().size(); ++shard) {
    for (const Chunk& chunk : chunks.cut(shard, TableArray::weights)) {
      pieces.push_back(
          {chunk, row_format_of(model.options.precision), chunks.shards()[shard].columns, chunk.rows, end});
      end += chunk.rows * chunks.row_bytes(shard, TableArray::weights);
    }
  }
  parallel_for(std::ssize(pieces), threads, [&](std::size_t index, int) { visit(pieces[index]); });
}

void move_towards(std::span<const float> target, float share, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += share * (target[i] - values[i]);
}

void move_towards(std::span<const std::byte> weights, float share, const WeightPiece& piece,
                  std::span<std::byte> average) {
  const std::size_t count = piece.rows * piece.columns;
  if (piece.format == RowFormat::fp32)
    return move_towards({reinterpret_cast<const float*>(weights.data()), count}, share,
                        {reinterpret_cast<float*>(average.data()), count});
  std::vector<float> target(count);
  std::vector<float> values(count);
  dequantize_rows(weights, piece.columns, piece.format, target);
  dequantize_rows(average, piece.columns, piece.format, values);
  move_towards(target, share, values);
  // Training has diverged otherwise, and says so itself.
  if (are_finite(values)) return quantize_rows(values, piece.columns, piece.format, average);
  std::ranges::copy(weights, average.begin());
}

}  // namespace

int WeightAverage::samples_per_epoch(std::int64_t rows) const {
  constexpr std::int64_t kLookupsPerRow = 16;
  std::int64_t table_rows = 1;
  for (const Table& table : model_.tables.tables()) table_rows += table.rows;
  return static_cast<int>(std::clamp<std::int64_t>(
      rows * std::ssize(model_.encoder.features) / (kLookupsPerRow * table_rows), 1, 4));
}

void WeightAverage::add(std::int64_t number) {
  // A smaller share would be lost in the rounding of 16-bit weights.
  constexpr float kLeastShare = 1.0F / 12;
  const float share = file_ ? std::max(3 / static_cast<float>(number + 2), kLeastShare) : 1;
  coordinator_.with_weights(ModelAccess::read, "average_weights()", [&] {
    if (!file_) file_ = File::temporary(model_.temp_dir);
    const TableChunks chunks = model_.tables.chunks();
    for_each_piece(
        model_, chunks, model_.servers == 0 ? get_num_threads() : 1, [&](const WeightPiece& piece) {
          std::vector<std::byte> buffer;
          const std::span<const std::byte> weights =
              piece.chunk ? chunks.read(*piece.chunk, buffer) : std::as_bytes(model_.parameters.span());
          if (share == 1) return file_->write_at(piece.offset, weights);
          std::vector<std::byte> average(weights.size());
          file_->read_at(piece.offset, average);
          move_towards(weights, share, piece, average);
          file_->write_at(piece.offset, average);
        });
  });
  is_empty_ = false;
}

void WeightAverage::swap() {
  coordinator_.with_weights(ModelAccess::change, "swap_weights()", [&] {
    if (!file_) return;
    const TableChunks chunks = model_.tables.chunks();
    for_each_piece(model_, chunks, 1, [&](const WeightPiece& piece) {
      const auto exchange = [&](std::span<std::byte> weights) {
        std::vector<std::byte> average(weights.size());
        file_->read_at(piece.offset, average);
        file_->write_at(piece.offset, weights);
        std::ranges::copy(average, weights.begin());
      };
      piece.chunk ? chunks.change(*piece.chunk, exchange)
                  : exchange(std::as_writable_bytes(model_.parameters.span()));
    });
  });
}

}  // namespace holdall::detail
