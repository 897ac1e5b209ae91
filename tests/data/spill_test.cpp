#include "holdall/data/source/spill.h"

#include "holdall/base/random.h"
#include "holdall/data/source/block_store.h"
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

TEST(BlockStore, ReleasesTheMemoryOfItsFirstBlocksAndKeepsTheOthers) {
  constexpr std::size_t kBlockBytes = std::size_t{3} << 20;
  detail::BlockStore store("", detail::Ranks(), {}, std::size_t{128} << 20);
  const auto text_of = [](std::size_t block) {
    return std::string(kBlockBytes, static_cast<char>('a' + block));
  };
  std::vector<detail::StoredBlock> blocks(8);
  // Threads write them in any order.
  for (const std::size_t block : {1, 0, 2, 3, 7, 4, 6, 5}) {
    blocks[block] = store.write({{detail::constant_column(detail::Value::text(text_of(block)), 1)}, {1}}, 0);
  }
  store.assign(blocks);
  const std::size_t before = detail::resident_bytes();
  store.release_first(5);
  EXPECT_LT(detail::resident_bytes(), before - 3 * kBlockBytes);
  for (const std::size_t block : {5, 6, 7})
    EXPECT_TRUE(store.read(blocks[block]).columns.at(0)[0].bytes == text_of(block)) << block;
}

}  // namespace
}  // namespace holdall::test
