// The embedding operator in one process. See docs/operator.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "holdall/embedding/embedding_operator.h"

namespace holdall {

namespace detail {
class LocalOperator;
}

/// The operator with all of its tables in this process.
/// Const methods may run on several threads at once; the others need the object to themselves.
class EmbeddingTables : public EmbeddingOperator {
 public:
  explicit EmbeddingTables(std::vector<Table> tables, const Optimizer& optimizer = {},
                           EmbeddingOptions options = {});
  /// An operator that works in the caller's memory, which `borrow` gives it. Its tables may be empty.
  static EmbeddingTables without_memory(std::vector<Table> tables, const Optimizer& optimizer = {},
                                        EmbeddingOptions options = {});
  /// Uses this memory, as it is, until the next call. It must outlive that use.
  void borrow(std::span<const TableMemory> memory);

  /// Fills `lookup` as `forward` would, without reading a row, and without logging or counting violations.
  void prepare(const Batch& batch, Lookup& lookup) const;

  /// These two serve an optimizer outside the operator. They change no row and leave `lookup` open.
  /// Adds each table's gradient to its `[rows, dim]` array in `sums`. A frozen table's may be empty.
  void add_dense_gradient(const Lookup& lookup, std::span<const float> gradient,
                          std::span<const std::span<float>> sums);
  std::vector<SparseGradient> sparse_gradient(const Lookup& lookup, std::span<const float> gradient);

  /// Copies whole rows from `first_row` on, converting between float32 and the table's precision.
  void read_rows(std::size_t table, std::int64_t first_row, std::span<float> values) const;
  void write_rows(std::size_t table, std::int64_t first_row, std::span<const float> values);
  /// The table's own memory: `[rows, dim]` in its precision, without padding.
  std::span<std::byte> weights(std::size_t table);
  std::span<const std::byte> weights(std::size_t table) const;
  /// The optimizer's state arrays for a table, each `[rows, dim]` or `[rows]`.
  std::vector<std::span<float>> optimizer_state(std::size_t table);

 private:
  explicit EmbeddingTables(std::unique_ptr<detail::LocalOperator> local);

  detail::LocalOperator& local() const;
};

}  // namespace holdall
