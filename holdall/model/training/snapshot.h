// Internal: a copy of a model's best epoch. It waits on disk, so that the tables are in memory only once.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "holdall/io/file.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

class Snapshot {
 public:
  explicit Snapshot(ModelState& model) : model_(model), file_(File::temporary(model.settings.data.temp_dir)) {
    const std::vector<HeldShard> shards = model.tables.shards();
    arrays_.push_back(std::as_writable_bytes(model.parameters.span()));
    for (const HeldShard& shard : shards) arrays_.push_back(shard.memory.weights);
    weight_arrays_ = arrays_.size();
    for (const HeldShard& shard : shards) {
      for (const std::span<float> state : shard.memory.state)
        arrays_.push_back(std::as_writable_bytes(state));
    }
    if (!model.dense_optimizer) return;
    for (const Scratch<float>& moment : model.dense_optimizer->moments)
      arrays_.push_back(std::as_writable_bytes(moment.span()));
    arrays_.push_back(std::as_writable_bytes(std::span(&model.dense_optimizer->steps, 1)));
  }

  void take() {
    fetch_tables();
    std::uint64_t offset = 0;
    for (const auto array : arrays_) file_.write_at(std::exchange(offset, offset + array.size()), array);
    step_ = model_.tables.step();
    is_taken_ = true;
  }
  bool is_taken() const { return is_taken_; }

  /// The optimizers keep what they have learnt since.
  void restore_weights() const { read(weight_arrays_); }

  void restore_all() const {
    read(arrays_.size());
    model_.tables.set_step(step_);
  }

 private:
  // Tables on a GPU come to the same place on the host each time, and go back with their next pass.
  void fetch_tables() const { model_.tables.shards(); }

  void read(std::size_t arrays) const {
    fetch_tables();
    std::uint64_t offset = 0;
    for (const auto array : std::span(arrays_).first(arrays))
      file_.read_at(std::exchange(offset, offset + array.size()), array);
  }

  ModelState& model_;
  File file_;
  /// The weights come first.
  std::vector<std::span<std::byte>> arrays_;
  std::size_t weight_arrays_ = 0;
  std::int64_t step_ = 0;
  bool is_taken_ = false;
};

}  // namespace holdall::detail
