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

/// A feature's bags here are its distinct ids or lists, in the order of their first use.
class DistinctBatch {
 public:
  /// Without `merges`, each example keeps bags of its own.
  void take(const ExampleBatch& batch, std::span<const Feature> features, bool merges, int threads);

  Batch bags() const { return {indices_, offsets_, id_weights_, sizes_}; }
  /// `rows` is the operator's output for `bags()`.
  FieldBatch fields(float* rows) const { return {examples_, sizes_, slots(), rows}; }
  Slots slots() const { return {slots_.data(), stride_}; }

  /// Those of one feature's bags, and their end.
  std::span<const std::int32_t> offsets_of(std::size_t feature) const;
  std::span<const std::int32_t> ids() const { return indices_; }
  std::span<const float> id_weights() const { return id_weights_; }

 private:
  struct Worker {
    Scratch<std::uint32_t> table;
    Scratch<std::uint32_t> hashes;
  };
  class FirstUses;

  /// These three set a feature's slots and owners, and return the number of its distinct bags.
  template <class AreSame>
  std::size_t merge(std::size_t feature, FirstUses uses, AreSame are_same) const;
  std::size_t merge_ids(const ExampleBatch& batch, std::size_t feature, Worker& worker) const;
  std::size_t merge_lists(const ExampleBatch& batch, std::size_t feature, Worker& worker) const;
  void append_bags(const ExampleBatch& batch, std::size_t feature, bool has_single_ids);

  std::size_t examples_ = 0;
  /// Of `slots_` and `owners_`.
  std::size_t stride_ = 0;
  Scratch<std::uint32_t> slots_;
  /// For each distinct bag, an example that has it.
  Scratch<std::uint32_t> owners_;
  std::vector<std::int32_t> sizes_;
  std::vector<std::int32_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> id_weights_;
  std::vector<std::size_t> first_bags_;
  std::vector<Worker> workers_;
};

}  // namespace holdall::detail
