#include "holdall/model/storage/dense_table.h"

#include <algorithm>
#include <cstring>

namespace holdall::detail {
namespace {

constexpr std::size_t kDenseRowWidth = 512;
constexpr std::size_t kDenseRowBytes = kDenseRowWidth * sizeof(float);

// A chunk of the table, with the model's bytes for each of its rows.
struct DenseChunk {
  Chunk chunk;
  std::vector<std::span<std::byte>> rows;
};

std::vector<DenseChunk> dense_chunks(const TableChunks& chunks, const ModelParts& model) {
  std::vector<DenseChunk> all;
  std::vector<std::span<float>> arrays = {model.inference.parameters.span()};
  if (const auto& optimizer = model.training.dense_optimizer) {
    for (const Scratch<float>& moment : optimizer->moments) arrays.push_back(moment.span());
  }
  for (std::size_t index = 0; index < chunks.shards().size(); ++index) {
    const Shard& shard = chunks.shards()[index];
    for (std::size_t array = 0; array < arrays.size(); ++array) {
      for (const Chunk& chunk : chunks.cut(index, static_cast<TableArray>(array))) {
        DenseChunk& its = all.emplace_back(DenseChunk{chunk});
        for (std::int64_t row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
          const auto rest = arrays[array].subspan((shard.first_row + row * shard.row_step) * kDenseRowWidth);
          its.rows.push_back(std::as_writable_bytes(rest.first(std::min(rest.size(), kDenseRowWidth))));
        }
      }
    }
  }
  return all;
}

}  // namespace

Table dense_table(std::size_t parameters) {
  return {"dense", static_cast<std::int64_t>((parameters + kDenseRowWidth - 1) / kDenseRowWidth),
          kDenseRowWidth, Precision::fp32, 0};
}

void read_dense_table(EmbeddingOperator& table, const ModelParts& model) {
  const TableChunks chunks = table.chunks();
  std::vector<std::byte> buffer;
  for (const auto& [chunk, rows] : dense_chunks(chunks, model)) {
    const std::span<const std::byte> bytes = chunks.read(chunk, buffer);
    for (std::size_t row = 0; row < rows.size(); ++row)
      std::memcpy(rows[row].data(), &bytes[row * kDenseRowBytes], rows[row].size());
  }
  if (auto& optimizer = model.training.dense_optimizer) optimizer->steps = table.step();
}

void write_dense_table(const ModelParts& model, EmbeddingOperator& table) {
  const TableChunks chunks = table.chunks();
  for (const auto& [chunk, rows] : dense_chunks(chunks, model)) {
    std::vector<std::byte> bytes(rows.size() * kDenseRowBytes);
    for (std::size_t row = 0; row < rows.size(); ++row)
      std::ranges::copy(rows[row], &bytes[row * kDenseRowBytes]);
    chunks.write(chunk, bytes);
  }
  if (const auto& optimizer = model.training.dense_optimizer) table.set_step(optimizer->steps);
}

}  // namespace holdall::detail
