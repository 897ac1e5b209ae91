// Quantised tables, against rows that are decoded and summed in double precision.
#include <cmath>
#include <cstring>

#include "holdall/base/memory.h"
#include "holdall/base/random.h"
#include "holdall/embedding/quantized_tables.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

double stored_value(const std::byte* row, RowFormat format, std::size_t column) {
  const auto half = [&](std::size_t place) {
    return static_cast<std::uint16_t>(static_cast<int>(row[2 * place]) +
                                      256 * static_cast<int>(row[2 * place + 1]));
  };
  if (format == RowFormat::fp32)
    return std::bit_cast<float>(half(2 * column) + 65536U * half(2 * column + 1));
  if (format == RowFormat::fp16) return fp16_to_float(half(column));
  if (format == RowFormat::bf16) return bf16_to_float(half(column));
  const std::size_t bits = bits_per_value(format);
  const int code = (static_cast<int>(row[4 + column * bits / 8]) >> (column * bits % 8)) % (1 << bits);
  return static_cast<double>(fp16_to_float(half(0))) * code + fp16_to_float(half(1));
}

// One table that two features share, with a batch.
struct QuantizedCase {
  QuantizedCase(RowFormat format, std::int64_t dim, std::uint64_t seed) : random(seed) {
    constexpr std::int64_t kRows = 13;
    const std::size_t size = row_bytes(format, dim);
    const std::size_t stride = size + 4 * random.below(2);
    bytes.resize(kRows * stride);
    for (std::int64_t row = 0; row < kRows; ++row) {
      std::vector<float> values(dim);
      for (float& value : values) value = random.symmetric(1);
      quantize_rows(values, dim, format, std::span(bytes).subspan(row * stride, size));
    }
    remapping.resize(random.below(3) == 0 ? 20 : 0);
    for (std::int32_t& row : remapping) row = static_cast<std::int32_t>(random.below(kRows + 1)) - 1;
    table = {"t", kRows, dim, format, bytes, stride, remapping};
    pooling = static_cast<Pooling>(random.below(3));
    const bool has_one_each = random.below(3) == 0;
    const bool has_marks = random.below(4) == 0;
    for (std::size_t bag = 2 * (dim > 100 ? 90 : 9); bag > 0; --bag) {
      for (auto n = has_one_each ? 1 : random.below(6); n > 0; --n)
        indices.push_back(static_cast<std::int64_t>(random.below(kRows)) - (has_marks ? 1 : 0));
      offsets.push_back(std::ssize(indices));
    }
    weights.resize(pooling != Pooling::none && random.below(2) == 0 ? indices.size() : 0);
    for (float& weight : weights) weight = random.symmetric(2);
  }

  std::vector<double> expected() const {
    const std::size_t bags = offsets.size() - 1;
    std::vector<double> output((pooling == Pooling::none ? indices.size() : bags) * table.dim);
    for (std::size_t bag = 0; bag < bags; ++bag) {
      for (std::int64_t item = offsets[bag]; item < offsets[bag + 1]; ++item) {
        const std::int64_t row =
            remapping.empty() || indices[item] < 0 ? indices[item] : remapping[indices[item]];
        const std::size_t place = pooling == Pooling::none ? item : bag % (bags / 2) * 2 + bag / (bags / 2);
        const double factor =
            (weights.empty() ? 1.0 : weights[item]) /
            static_cast<double>(pooling == Pooling::mean ? offsets[bag + 1] - offsets[bag] : 1);
        for (std::int64_t column = 0; row >= 0 && column < table.dim; ++column)
          output[place * table.dim + column] +=
              factor * stored_value(&bytes[row * table.row_stride], table.format, column);
      }
    }
    return output;
  }

  detail::RandomStream random;
  std::vector<std::byte> bytes;
  std::vector<std::int32_t> remapping;
  QuantizedTable table;
  Pooling pooling = Pooling::sum;
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets = {0};
  std::vector<float> weights;
};

HOLDALL_ON_EVERY_INSTRUCTION_SET(QuantizedLookup);

TEST_P(QuantizedLookup, MatchesDecodedRowsAtEveryWidth) {
  for (std::size_t format = 0; format < enum_names(RowFormat{}).size(); ++format) {
    for (std::int64_t dim = 1; dim <= 270; dim += dim < 34 ? 1 : 13) {
      SCOPED_TRACE(testing::Message() << enum_names(RowFormat{})[format] << " of width " << dim);
      const QuantizedCase its(static_cast<RowFormat>(format), dim, 1000 * format + dim);
      QuantizedEmbeddingTables tables({its.table}, {.pooling = its.pooling, .feature_tables = {0, 0}});
      const Batch batch{its.indices, its.offsets, its.weights};
      const std::vector<float> output = tables.forward(batch);
      const std::vector<double> expected = its.expected();
      const bool is_half = dim % 2 == 0;
      std::vector<std::uint16_t> narrow(output.size());
      Lookup lookup;
      tables.forward_narrow(batch, is_half ? Precision::fp16 : Precision::bf16, narrow, lookup);
      ASSERT_EQ(output.size(), expected.size());
      for (std::size_t i = 0; i < output.size(); ++i) {
        ASSERT_NEAR(output[i], expected[i], 1e-5) << i;
        ASSERT_EQ(narrow[i], is_half ? float_to_fp16(output[i]) : float_to_bf16(output[i])) << i;
      }
    }
  }
}

TEST_P(QuantizedLookup, AnOutputTooLargeForTheCacheMatchesToo) {
  const ScopedThreads threads(1);
  for (const RowFormat format : {RowFormat::int8, RowFormat::int4, RowFormat::fp16}) {
    for (const std::int64_t dim : {16, 72, 128}) {
      QuantizedCase its(format, dim, dim);
      its.pooling = Pooling::mean;
      its.weights.clear();
      while (std::ssize(its.offsets) * dim < 600'000 || its.offsets.size() % 2 == 0) {
        for (auto n = its.random.below(3); n > 0; --n)
          its.indices.push_back(static_cast<std::int64_t>(its.random.below(13)));
        its.offsets.push_back(std::ssize(its.indices));
      }
      const QuantizedEmbeddingTables tables({its.table}, {.pooling = its.pooling, .feature_tables = {0, 0}});
      const std::vector<double> expected = its.expected();
      // Only whole cache lines go straight to memory.
      for (const std::size_t shift : {0, 1}) {
        const detail::Scratch<float> memory(shift + expected.size());
        const std::span<float> output = memory.span().subspan(shift);
        Lookup lookup;
        tables.forward({its.indices, its.offsets}, output, lookup);
        const auto is_near = [](float actual, double wanted) { return std::abs(actual - wanted) < 1e-5; };
        EXPECT_TRUE(std::ranges::equal(output, expected, is_near)) << name_of(format) << " of width " << dim;
      }
    }
  }
}

TEST(QuantizeRows, ErrsByAtMostHalfAStep) {
  detail::RandomStream random(1);
  std::vector<float> values(std::size_t{50} * 17);
  for (float& value : values) value = random.symmetric(1);
  std::fill_n(values.begin(), 17, 0.0F);
  for (const RowFormat format : {RowFormat::int8, RowFormat::int4, RowFormat::int2}) {
    std::vector<std::byte> rows(50 * row_bytes(format, 17));
    quantize_rows(values, 17, format, rows);
    std::vector<float> decoded(values.size());
    dequantize_rows(rows, 17, format, decoded);
    const double half_step = 1.01 / ((1 << bits_per_value(format)) - 1);
    for (std::size_t i = 0; i < values.size(); ++i)
      ASSERT_NEAR(decoded[i], values[i], i < 17 ? 0 : half_step);
  }
}

TEST(QuantizeRows, RefusesWhatItCannotHold) {
  std::vector<std::byte> rows(12);
  const auto refusal = [&](float value, RowFormat format) {
    return error_of([&] {
      quantize_rows(std::array{0.0F, 1.0F, value, 1.0F}, 2, format,
                    std::span(rows).first(2 * row_bytes(format, 2)), 10);
    });
  };
  EXPECT_THAT(refusal(NAN, RowFormat::int8), HasSubstr("row 11 holds NaN"));
  EXPECT_THAT(refusal(-7e4F, RowFormat::int8), HasSubstr("too large for int8"));
  EXPECT_THAT(refusal(7e4F, RowFormat::fp16), HasSubstr("too large for fp16"));
}

TEST(QuantizedTables, RefuseBadMemoryBadIdsAndTraining) {
  const std::vector<std::byte> bytes(24);
  const QuantizedTable table{"items", 3, 4, RowFormat::int8, bytes};
  QuantizedTable wrong = table;
  wrong.rows = 4;
  EXPECT_THAT(error_of([&] { QuantizedEmbeddingTables({wrong}); }), HasSubstr("needs 32 bytes, not 24"));
  const std::array remapping = {0, 3};
  wrong = table;
  wrong.remapping = remapping;
  EXPECT_THAT(error_of([&] { QuantizedEmbeddingTables({wrong}); }), HasSubstr("id 1 is remapped to row 3"));
  QuantizedEmbeddingTables tables({table});
  EXPECT_THAT(error_of<IndexError>([&] { tables.forward({std::array{3}, std::array{0, 1}}); }),
              HasSubstr("outside table \"items\""));
  const std::vector<float> output = tables.forward({std::array{2}, std::array{0, 1}});
  EXPECT_THAT(error_of([&] { tables.backward(output); }), HasSubstr("can only be looked up"));
}

}  // namespace
}  // namespace holdall::test
