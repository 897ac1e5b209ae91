// The embedding operator for inference, on rows of any format. See docs/export.md.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "holdall/embedding/embedding_operator.h"
#include "holdall/embedding/row_format.h"

namespace holdall {

struct QuantizedTable {
  std::string name;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  RowFormat format = RowFormat::int8;
  /// `rows` rows, `row_stride` bytes apart. Those of a float format must be aligned to one value.
  std::span<const std::byte> bytes;
  /// 0 means that rows have no padding.
  std::size_t row_stride = 0;
  /// For a pruned table, each id's row or -1. A pruned id adds nothing, and still counts in a mean.
  /// So does the id -1, in any table.
  IndexSpan remapping;
};

/// It reads the caller's memory in place, such as a mapped file, and has no backward pass. `tables()` tells
/// how many ids each table takes. Any number of threads may look up at once, each with its own `Lookup`.
class QuantizedEmbeddingTables : public EmbeddingOperator {
 public:
  /// It keeps `owner` for as long as it needs the memory.
  explicit QuantizedEmbeddingTables(const std::vector<QuantizedTable>& tables, EmbeddingOptions options = {},
                                    std::shared_ptr<const void> owner = nullptr);

  /// As `forward`, with the float32 sums rounded to fp16 or bf16.
  void forward_narrow(const Batch& batch, Precision precision, std::span<std::uint16_t> output,
                      Lookup& lookup) const;
};

}  // namespace holdall
