#include "holdall/base/zipf.h"

#include <set>
#include <vector>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Zipf, RanksFollowThePowerLaw) {
  constexpr int kRanks = 20;
  constexpr int kDraws = 100000;
  for (const double exponent : {0.0, 0.5, 1.0, 1.05, 2.0}) {
    const detail::ZipfIds ids(kRanks, exponent);
    detail::RandomStream random(1);
    std::vector<int> counts(kRanks);
    for (int draw = 0; draw < kDraws; ++draw) ++counts.at(ids.rank(random));
    double total = 0;
    for (int rank = 1; rank <= kRanks; ++rank) total += std::pow(rank, -exponent);
    for (int rank = 1; rank <= kRanks; ++rank) {
      const double expected = kDraws * std::pow(rank, -exponent) / total;
      EXPECT_NEAR(counts[rank - 1], expected, 4.5 * std::sqrt(expected)) << exponent << " " << rank;
    }
  }
}

TEST(Zipf, ScatteringReachesEveryId) {
  for (const int count : {1, 2, 10, 36, 105}) {
    const detail::ZipfIds ids(count, 0);
    detail::RandomStream random(2);
    std::set<std::int64_t> seen;
    for (int draw = 0; draw < 5000; ++draw) seen.insert(ids.id(random));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

}  // namespace
}  // namespace holdall::test
