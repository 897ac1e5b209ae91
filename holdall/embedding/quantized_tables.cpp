#include "holdall/embedding/quantized_tables.h"

#include <utility>

#include "holdall/base/fail.h"
#include "holdall/embedding/cpu/quantized_pooler.h"
#include "holdall/embedding/operator_core.h"

namespace holdall {
namespace detail {
namespace {

std::vector<Table> shapes_of(const std::vector<QuantizedTable>& tables) {
  std::vector<Table> shapes;
  shapes.reserve(tables.size());
  for (const QuantizedTable& table : tables) {
    const auto ids = static_cast<std::int64_t>(table.remapping.size());
    shapes.push_back({table.name, ids != 0 ? ids : table.rows, table.dim,
                      is_integer(table.format) ? Precision::fp32 : static_cast<Precision>(table.format), 0});
  }
  return shapes;
}

void check_memory(const QuantizedTable& table, const std::string& label) {
  const std::size_t bytes = row_bytes(table.format, table.dim);
  if (table.rows < 0 || table.rows > kMaxTableRows)
    fail("{} has {} rows; it may have up to {}", label, table.rows, kMaxTableRows);
  if (table.row_stride < bytes || table.row_stride > kMaxTableRows)
    fail("the rows of {} take {} bytes, so they cannot be {} apart", label, bytes, table.row_stride);
  if (table.bytes.size() != table.rows * table.row_stride)
    fail("{} needs {} bytes, not {}", label, table.rows * table.row_stride, table.bytes.size());
  const std::size_t alignment = is_integer(table.format) ? 1 : bits_per_value(table.format) / 8;
  if ((reinterpret_cast<std::uintptr_t>(table.bytes.data()) | table.row_stride) % alignment != 0)
    fail("the rows of {} are not aligned to the size of one value", label);
  for (std::size_t id = 0; id < table.remapping.size(); ++id) {
    if (table.remapping[id] < -1 || table.remapping[id] >= table.rows)
      fail("id {} is remapped to row {}, outside {}, which has {} rows", id, table.remapping[id], label,
           table.rows);
  }
}

class QuantizedOperator final : public OperatorCore {
 public:
  QuantizedOperator(const std::vector<QuantizedTable>& packed, EmbeddingOptions its_options,
                    std::shared_ptr<const void> owner)
      : OperatorCore(shapes_of(packed), {}, std::move(its_options)),
        packed_(packed),
        owner_(std::move(owner)) {
    for (std::size_t index = 0; index < packed_.size(); ++index) {
      QuantizedTable& table = packed_[index];
      if (table.row_stride == 0) table.row_stride = row_bytes(table.format, table.dim);
      check_memory(table, table_label(tables, index));
    }
  }

  void pool(const Batch& batch, PooledOutput output, std::size_t output_size, LookupState& lookup) const {
    lay_out_batch(batch, output_size, lookup);
    const QuantizedPooler pooler(packed_, options.pooling, batch.indices, output, output_size);
    take_batch_with(batch, storage.shapes(), &pooler, lookup);
  }

  void forward(const Batch& batch, std::span<float> output, LookupState& lookup) const override {
    pool(batch, {output.data(), Precision::fp32}, output.size(), lookup);
  }
  void update(LookupState&, std::span<const float>, const WeightGradient&) override { refuse(); }
  void find_weight_gradient(LookupState&, std::span<const float>, const WeightGradient&) override {
    refuse();
  }
  void accumulate(LookupState&, std::span<const float>, const WeightGradient&) override { refuse(); }
  void apply_accumulated(const Optimizer&) override { refuse(); }
  void discard_accumulated() override {}

  std::span<const std::int64_t> distinct_rows() const override { return {}; }
  std::vector<HeldShard> shards() override { refuse(); }
  std::size_t held_bytes(std::size_t table) const override { return packed_[table].bytes.size(); }
  std::size_t memory_bytes() const override {
    std::size_t bytes = 0;
    for (const QuantizedTable& table : packed_) bytes += table.bytes.size();
    return bytes;
  }

 private:
  [[noreturn]] static void refuse() { fail("quantised tables can only be looked up"); }

  std::vector<QuantizedTable> packed_;
  std::shared_ptr<const void> owner_;
};

}  // namespace
}  // namespace detail

QuantizedEmbeddingTables::QuantizedEmbeddingTables(const std::vector<QuantizedTable>& tables,
                                                   EmbeddingOptions options,
                                                   std::shared_ptr<const void> owner)
    : EmbeddingOperator(
          std::make_unique<detail::QuantizedOperator>(tables, std::move(options), std::move(owner))) {}

void QuantizedEmbeddingTables::forward_narrow(const Batch& batch, Precision precision,
                                              std::span<std::uint16_t> output, Lookup& lookup) const {
  if (precision == Precision::fp32) detail::fail("forward_narrow writes fp16 or bf16; for fp32 use forward");
  const auto& quantized = static_cast<const detail::QuantizedOperator&>(core());
  detail::LookupState& state = state_of(lookup);
  quantized.run_forward(batch, state, is_observed(lookup),
                        [&] { quantized.pool(batch, {output.data(), precision}, output.size(), state); });
}

}  // namespace holdall
