#include "holdall/base/dtype.h"

#include <cmath>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

double from_fields(unsigned bits, int fraction_bits, int bias) {
  const int exponent = static_cast<int>((bits & 0x7FFFU) >> fraction_bits);
  const double fraction = std::ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
  double value = exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  if (exponent == 2 * bias + 1) value = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000U) != 0 ? -value : value;
}

void check_format(float (*widen)(std::uint16_t), std::uint16_t (*narrow)(float), int fraction_bits,
                  int bias) {
  for (unsigned bits = 0; bits <= 0xFFFF; ++bits) {
    const double value = from_fields(bits, fraction_bits, bias);
    if (std::isnan(value)) {
      ASSERT_TRUE(std::isnan(widen(bits)) && std::isnan(widen(narrow(widen(bits))))) << bits;
      continue;
    }
    ASSERT_EQ(widen(bits), value) << bits;
    ASSERT_EQ(narrow(static_cast<float>(value)), bits);
    const double next = from_fields(bits + 1, fraction_bits, bias);
    if (!std::isfinite(next)) continue;
    const auto tie = static_cast<float>((value + next) / 2);
    ASSERT_EQ(narrow(tie), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(narrow(std::nextafter(tie, 2 * static_cast<float>(next))), bits + 1);
  }
}

TEST(Dtype, EveryFp16ValueAndTie) { check_format(fp16_to_float, float_to_fp16, 10, 15); }

TEST(Dtype, EveryBf16ValueAndTie) { check_format(bf16_to_float, float_to_bf16, 7, 127); }

TEST(Dtype, Fp16OverflowsToInfinity) {
  EXPECT_EQ(fp16_to_float(float_to_fp16(65519.0F)), 65504.0F);
  EXPECT_EQ(fp16_to_float(float_to_fp16(65520.0F)), INFINITY);
  EXPECT_EQ(fp16_to_float(float_to_fp16(-1e30F)), -INFINITY);
}

}  // namespace
}  // namespace holdall::test
