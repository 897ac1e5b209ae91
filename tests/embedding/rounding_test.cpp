#include <numeric>

#include "tests/embedding/twin.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

OwnedBatch every_row(std::int64_t rows) {
  OwnedBatch batch{.indices = std::vector<std::int64_t>(rows),
                   .offsets = std::vector<std::int64_t>(rows + 1)};
  std::iota(batch.indices.begin(), batch.indices.end(), 0);
  std::iota(batch.offsets.begin(), batch.offsets.end(), 0);
  return batch;
}

// What the kernels store for `values`, by a step of SGD from zero.
std::vector<float> stored(Precision precision, bool stochastic, std::vector<float> values, std::int64_t dim) {
  const std::int64_t rows = std::ssize(values) / dim;
  EmbeddingTables tables({{.rows = rows, .dim = dim, .precision = precision, .init_bound = 0}},
                         {.learning_rate = 1}, {.stochastic_rounding = stochastic});
  tables.forward(every_row(rows).view());
  for (float& value : values) value = -value;
  tables.backward(values);
  return rows_of(tables, 0);
}

float widen(Precision precision, unsigned bits) {
  return precision == Precision::fp16 ? fp16_to_float(bits) : bf16_to_float(bits);
}

bool same(float actual, float expected) {
  return actual == expected || (std::isnan(actual) && std::isnan(expected));
}

HOLDALL_ON_EVERY_INSTRUCTION_SET(Rounding);

TEST_P(Rounding, EveryValueIsReadAndStoredExactly) {
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    EmbeddingTables tables({{.rows = 4096, .dim = 16, .precision = precision}});
    auto* bits = reinterpret_cast<std::uint16_t*>(tables.weights(0).data());
    std::iota(bits, bits + 65536, 0);
    const std::vector<float> read = tables.forward(every_row(4096).view());
    const std::vector<float> nearest = stored(precision, false, read, 16);
    const std::vector<float> dithered = stored(precision, true, read, 16);
    for (unsigned i = 0; i < 65536; ++i) {
      const float expected = widen(precision, i);
      ASSERT_TRUE(same(read[i], expected) && same(nearest[i], expected) && same(dithered[i], expected)) << i;
    }
  }
}

TEST_P(Rounding, TiesGoToEven) {
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    std::vector<float> ties(0x7B00);
    for (unsigned i = 0; i < ties.size(); ++i) ties[i] = (widen(precision, i) + widen(precision, i + 1)) / 2;
    const std::vector<float> result = stored(precision, false, ties, 16);
    for (unsigned i = 0; i < ties.size(); ++i) ASSERT_EQ(result[i], widen(precision, i + i % 2)) << i;
  }
}

TEST_P(Rounding, ChancesMatchTheDistanceAndAreIndependent) {
  constexpr int kCount = 21 * 2000;
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    // Subnormals, the edges of a binade, and negative values.
    for (const unsigned bits : {0x0002U, 0x03FFU, 0x3BFFU, 0x3C00U, 0x8003U, 0xC123U}) {
      const float low = widen(precision, bits);
      const float high = widen(precision, bits + 1);
      const std::vector<float> result =
          stored(precision, true, std::vector(kCount, low + (high - low) / 4), 21);
      const auto ups = static_cast<double>(std::ranges::count(result, high));
      ASSERT_EQ(static_cast<double>(std::ranges::count(result, low)) + ups, kCount) << bits;
      EXPECT_NEAR(ups / kCount, 0.25, 0.01) << bits;
      for (const int lag : {1, 2, 16, 21}) {
        double both = 0;
        for (int i = lag; i < kCount; ++i) both += result[i] == high && result[i - lag] == high ? 1 : 0;
        EXPECT_NEAR(both / kCount, 0.0625, 0.007) << bits << " " << lag;
      }
    }
  }
}

TEST_P(Rounding, TinyUpdatesAddUpOnlyWithStochasticRounding) {
  for (const bool stochastic : {true, false}) {
    EmbeddingTables tables({{.rows = 1, .dim = 256, .precision = Precision::bf16}}, {.learning_rate = 1e-3F},
                           {.stochastic_rounding = stochastic});
    tables.write_rows(0, 0, std::vector(256, 1.0F));
    for (int step = 0; step < 400; ++step) {
      tables.forward(every_row(1).view());
      tables.backward(std::vector(256, 1.0F));
    }
    const std::vector<float> row = rows_of(tables, 0);
    EXPECT_NEAR(std::accumulate(row.begin(), row.end(), 0.0) / 256, stochastic ? 0.6 : 1.0, 0.01);
    // The same noise in every step would leave some columns unmoved.
    EXPECT_NEAR(std::ranges::max(row), stochastic ? 0.6 : 1.0, 0.15);
  }
}

}  // namespace
}  // namespace holdall::test
