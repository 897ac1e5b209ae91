// Rows of any format, and the operator that looks them up.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "holdall/embedding/quantized_tables.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
// The name, rows, dim, format and row stride.
using QuantizedFields = std::tuple<std::string, std::int64_t, std::int64_t, std::string, std::size_t>;

// `arrays` has each table's bytes and its remapping, which may be empty.
SharedOperator* make_quantized(const std::vector<QuantizedFields>& fields,
                               const std::vector<Writable>& arrays, const std::string& pooling,
                               const std::vector<int>& feature_tables, const std::string& bounds_check) {
  std::vector<QuantizedTable> tables;
  for (const auto& [name, rows, dim, format, stride] : fields) {
    const std::size_t first = 2 * tables.size();
    tables.push_back({name, rows, dim, choice<RowFormat>("format", format), bytes_of(arrays.at(first)),
                      stride, to_indices(Readable(arrays.at(first + 1)))});
  }
  const EmbeddingOptions options{choice<Pooling>("pooling", pooling), feature_tables,
                                 choice<BoundsCheck>("bounds_check", bounds_check)};
  auto shared = std::make_unique<SharedOperator>(std::make_unique<QuantizedEmbeddingTables>(tables, options));
  shared->borrowed = arrays;
  return shared.release();
}

// The output is flat, two values to a float, and comes with the number of values.
std::tuple<Result<float>, std::size_t> forward_narrow(SharedOperator& self, SharedLookup& lookup,
                                                      const Readable& indices, const Readable& offsets,
                                                      const Dense<const float>& weights,
                                                      const std::string& precision, int threads) {
  const Batch batch{to_indices(indices), to_indices(offsets), span_of(weights)};
  const auto narrow = choice<Precision>("precision", precision);
  const std::size_t size = self.fixed().output_size(batch);
  const Result<float> output = self.outputs.take(std::array{(size + 1) / 2});
  self.read(
      [&](const EmbeddingOperator& tables) {
        const std::scoped_lock lock(lookup.mutex);
        dynamic_cast<const QuantizedEmbeddingTables&>(tables).forward_narrow(
            batch, narrow, {reinterpret_cast<std::uint16_t*>(output.data()), size}, lookup.lookup);
        lookup.violations = lookup.lookup.bounds_violations();
      },
      threads);
  return {output, size};
}

}  // namespace

void bind_quantized(nb::module_& module) {
  module.def("row_bytes", [](const std::string& format, std::size_t dim) {
    return row_bytes(choice<RowFormat>("format", format), dim);
  });
  module.def("quantize_rows", [](const Dense<const float>& values, std::size_t dim, const std::string& format,
                                 const Writable& rows) {
    const WithoutGil released;
    quantize_rows(span_of(values), dim, choice<RowFormat>("format", format), bytes_of(rows));
  });
  module.def("dequantize_rows", [](const Dense<const std::uint8_t>& rows, std::size_t dim,
                                   const std::string& format, const Dense<float>& values) {
    const WithoutGil released;
    dequantize_rows(std::as_bytes(span_of(rows)), dim, choice<RowFormat>("format", format), span_of(values));
  });
  module.def("make_quantized", make_quantized, "tables"_a, "arrays"_a.noconvert(), "pooling"_a,
             "feature_tables"_a, "bounds_check"_a);
  module.def("forward_narrow", forward_narrow, "operator"_a, "lookup"_a, "indices"_a.noconvert(),
             "offsets"_a.noconvert(), "weights"_a.noconvert().none(), "precision"_a, "threads"_a);
}

}  // namespace holdall::python
