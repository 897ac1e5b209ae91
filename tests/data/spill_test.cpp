#include "holdall/data/source/spill.h"

#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Spill, GivesBackEachArrayWhereverItsMemoryEnds) {
  detail::RandomStream random(1);
  for (const std::size_t memory_bytes : {0, 1, 999, 20'000, 1 << 20}) {
    detail::Spill spill("", memory_bytes);
    std::vector<std::pair<detail::Spill::Extent, std::vector<std::uint16_t>>> stored;
    for (int array = 0; array < 40; ++array) {
      std::vector<std::uint16_t> values(1 + random.below(3000));
      for (std::uint16_t& value : values) value = random.below(1 << 16);
      stored.emplace_back(spill.append(values), values);
    }
    // Each array is released before the next is read, which so must not suffer.
    for (const auto& [extent, values] : stored) {
      EXPECT_EQ(spill.read<std::uint16_t>(extent), values);
      EXPECT_EQ(spill.in_memory(extent) != nullptr, extent.offset + extent.bytes <= memory_bytes);
      spill.release(extent);
    }
  }
}

}  // namespace
}  // namespace holdall::test
