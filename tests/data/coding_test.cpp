#include <cmath>
#include <map>

#include "holdall/base/zipf.h"
#include "holdall/data/vocabulary/number_bins.h"
#include "holdall/data/vocabulary/vocabulary.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

std::vector<detail::KeyCount> once_each(const std::vector<std::uint64_t>& keys) {
  std::vector<detail::KeyCount> counts(keys.size());
  std::ranges::transform(keys, counts.begin(), [](std::uint64_t key) { return detail::KeyCount{key, 1}; });
  return counts;
}

TEST(KeyCounter, IsExactWithAnyAmountOfMemory) {
  detail::RandomStream random(4);
  const detail::ZipfIds ids(20000, 0.9);
  std::vector<std::uint64_t> keys(60000);
  std::map<std::uint64_t, std::int64_t> expected;
  for (std::uint64_t& key : keys) ++expected[key = detail::mix64(ids.rank(random))];
  for (const std::size_t bytes : {1, 20'000, 100'000'000}) {
    detail::Spill spill("");
    detail::KeyCounter counter(bytes, spill);
    counter.add(once_each(keys));
    const bool spilled = spill.append(std::vector<char>()).offset != 0;
    EXPECT_EQ(spilled, bytes < 1'000'000);
    std::map<std::uint64_t, std::int64_t> counted;
    counter.drain([&](detail::KeyCount item) { EXPECT_TRUE(counted.emplace(item.key, item.count).second); });
    EXPECT_TRUE(counted == expected) << bytes;
  }
}

TEST(KeyCounter, GivesKeysInOrderEvenIfTheyWrapAroundItsTable) {
  const std::vector<std::uint64_t> keys = {UINT64_MAX - 1, 3, UINT64_MAX, 0, UINT64_MAX - 2, 1ULL << 63, 2};
  detail::Spill spill("");
  detail::KeyCounter counter(4096, spill);
  counter.add(once_each(keys));
  std::vector<std::uint64_t> drained;
  counter.drain([&](detail::KeyCount item) { drained.push_back(item.key); });
  EXPECT_THAT(drained, ElementsAre(0, 2, 3, 1ULL << 63, UINT64_MAX - 2, UINT64_MAX - 1, UINT64_MAX));
}

TEST(Vocabulary, FindsManyKeysAtOnce) {
  // Some start at the last slot, which makes a long chain around the table's end.
  const auto key_at = [](std::uint64_t i) { return i % 10 == 0 ? i << 32 | UINT32_MAX : detail::mix64(i); };
  for (const std::uint32_t known : {0, 1, 700}) {
    std::vector<std::uint64_t> keys;
    std::vector<std::uint32_t> expected;
    for (std::uint32_t i = 0; i < 1000; ++i) {
      keys.push_back(key_at(i));
      expected.push_back(i < known ? i + 1 : 0);
    }
    const detail::Vocabulary vocabulary({keys.begin(), keys.begin() + known});
    EXPECT_EQ(vocabulary.rows_of(keys), expected) << known;
  }
}

TEST(Vocabulary, RareAndUnseenValuesShareRowZero) {
  detail::Spill spill("");
  std::vector<std::int64_t> counts;
  const auto build = [&](std::int64_t min_count, std::int64_t max_size) {
    detail::KeyCounter counter(4096, spill);
    counter.add(once_each({5, 9, 9, 9, 7, 7, 6}));
    return detail::Vocabulary(
        detail::commonest_keys(detail::CommonKeys::from(counter, min_count, max_size), max_size, counts));
  };
  const detail::Vocabulary vocabulary = build(2, 100);
  EXPECT_THAT((std::array{vocabulary.row(9), vocabulary.row(7), vocabulary.row(5), vocabulary.row(1)}),
              ElementsAre(1, 2, 0, 0));
  EXPECT_THAT(counts, ElementsAre(2, 3, 2));
  EXPECT_THAT(build(1, 1).keys(), ElementsAre(9));
  EXPECT_THAT(counts, ElementsAre(4, 3));
}

TEST(NumberBins, ShareTheValuesEvenly) {
  std::vector<double> sample(1000, 0.0);
  for (int i = 1; i <= 900; ++i) sample.push_back(std::exp(i / 2.0));
  sample.push_back(NAN);
  std::vector<std::int64_t> counts;
  const auto bins = detail::NumberBins::from_sample(sample, 10, true, counts);
  EXPECT_THAT(counts, ElementsAre(1, 1000, 100, 100, 100, 100, 100, 100, 100, 100, 100));
  std::vector<std::int64_t> coded(counts.size());
  for (const double value : sample) ++coded.at(bins.code(value).row);
  EXPECT_EQ(coded, counts);
  EXPECT_EQ(bins.code(-1e308).quantile, -1);
  EXPECT_EQ(bins.code(1e308).quantile, 1);
  EXPECT_EQ(detail::NumberBins().code(3).row, 0U);
}

TEST(NumberBins, ANumberThatIsRoundedStaysInItsBin) {
  std::vector<double> prices;
  for (int cents = 99; cents < 3000; cents += 100) prices.insert(prices.end(), 50, cents / 100.0);
  std::vector<std::int64_t> counts;
  const auto bins = detail::NumberBins::from_sample(prices, 64, true, counts);
  for (const double price : prices) {
    for (const double rounded : {double{static_cast<float>(price)}, price - 1e-9, price + 1e-9})
      ASSERT_EQ(bins.code(rounded).row, bins.code(price).row) << price;
  }
  EXPECT_EQ(bins.rows(), 31);
  for (std::size_t i = 0; i < prices.size(); i += 2) prices[i] = static_cast<float>(prices[i]);
  EXPECT_EQ(detail::NumberBins::from_sample(prices, 64, true, counts).rows(), 31);
}

}  // namespace
}  // namespace holdall::test
