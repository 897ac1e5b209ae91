// Internal: a batch's ids without their repeats.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/base/memory.h"
#include "holdall/data/examples/layout.h"
#include "holdall/embedding/batch.h"
#include "holdall/model/network/field_batch.h"

namespace holdall::detail {

/// A feature's bags here are its distinct ids, in the order of their first use. Lists are not merged.
class DistinctBatch {
 public:
  /// Without `merges`, each example keeps bags of its own.
  void take(const ExampleBatch& batch, std::span<const Feature> features, bool merges, int threads);

  Batch bags() const { return {indices_, offsets_, id_weights_, sizes_}; }
  /// `rows` is the operator's output for `bags()`.
  FieldBatch fields(float* rows) const { return {examples_, sizes_, slots(), rows}; }
  Slots slots() const { return {slots_.data(), stride_}; }

  /// The ids of all of a feature's bags.
  std::span<const std::int32_t> ids_of(std::size_t feature) const;

 private:
  struct Entry {
    std::int32_t id;
    std::uint32_t slot;
  };

  std::size_t merge(const std::int32_t* ids, std::size_t feature, Scratch<Entry>& table) const;

  std::size_t examples_ = 0;
  /// Of `slots_` and `distinct_`.
  std::size_t stride_ = 0;
  Scratch<std::uint32_t> slots_;
  Scratch<std::int32_t> distinct_;
  std::vector<std::int32_t> sizes_;
  std::vector<std::int32_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> id_weights_;
  std::vector<std::size_t> first_ids_;
  /// A hash table for each thread.
  std::vector<Scratch<Entry>> tables_;
};

}  // namespace holdall::detail
