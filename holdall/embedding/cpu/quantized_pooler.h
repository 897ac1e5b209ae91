// Internal: pooling from tables of any row format into an output of any precision.
#pragma once

#include <span>

#include "holdall/embedding/cpu/code_kernels.h"
#include "holdall/embedding/cpu/forward.h"
#include "holdall/embedding/quantized_tables.h"

namespace holdall::detail {

class QuantizedPooler final : public Pooler {
 public:
  QuantizedPooler(std::span<const QuantizedTable> tables, Pooling pooling, IndexSpan indices,
                  PooledOutput output, std::size_t output_size)
      : tables_(tables),
        pooling_(pooling),
        indices_(indices),
        output_(output),
        streams_(output.precision == Precision::fp32 && is_streamed(output_size * sizeof(float))) {}

  void pool(const LookupState& lookup, Piece& piece) const override;

 private:
  std::span<const QuantizedTable> tables_;
  Pooling pooling_;
  IndexSpan indices_;
  PooledOutput output_;
  bool streams_;
};

}  // namespace holdall::detail
