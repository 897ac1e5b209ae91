// Internal: a copy of a model's best epoch. It waits on disk, so that the tables are in memory only once.
#pragma once

#include <utility>
#include <vector>

#include "holdall/model/storage/model_parts.h"

namespace holdall::detail {

class Snapshot {
 public:
  explicit Snapshot(const ModelParts& model)
      : model_(model), file_(File::temporary(model.inference.temp_dir)) {}

  void take() {
    visit_arrays(true,
                 [&](std::uint64_t offset, std::span<std::byte> bytes) { file_.write_at(offset, bytes); });
    step_ = model_.inference.tables.step();
  }

  /// Without `with_state`, the optimizers keep what they have learnt since.
  void restore(bool with_state) const {
    visit_arrays(with_state,
                 [&](std::uint64_t offset, std::span<std::byte> bytes) { file_.read_at(offset, bytes); });
    if (with_state) model_.inference.tables.set_step(step_);
  }

 private:
  // The weights come first.
  template <class Visit>
  void visit_arrays(bool with_state, const Visit& visit) const {
    std::uint64_t offset = 0;
    const auto add = [&](std::span<std::byte> bytes) {
      visit(std::exchange(offset, offset + bytes.size()), bytes);
    };
    const TableChunks chunks = model_.inference.tables.chunks();
    const auto add_tables = [&](TableArray array) {
      for (std::size_t shard = 0; shard < chunks.shards().size(); ++shard) {
        for (const Chunk& chunk : chunks.cut(shard, array)) chunks.change(chunk, add);
      }
    };
    add(std::as_writable_bytes(model_.inference.parameters.span()));
    add_tables(TableArray::weights);
    std::optional<DenseAdam>& optimizer = model_.training.dense_optimizer;
    if (!with_state || !optimizer) return;
    add_tables(TableArray::momentum1);
    add_tables(TableArray::momentum2);
    for (const Scratch<float>& moment : optimizer->moments) add(std::as_writable_bytes(moment.span()));
    add(std::as_writable_bytes(std::span(&optimizer->steps, 1)));
  }

  const ModelParts& model_;
  File file_;
  std::int64_t step_ = 0;
};

}  // namespace holdall::detail
