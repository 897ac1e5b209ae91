#include "holdall/retrieval/search_index.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/error.h"
#include "holdall/base/random.h"
#include "holdall/base/simd.h"
#include "holdall/base/threads.h"

namespace holdall {
namespace {

using detail::RandomStream;
using testing::ElementsAre;
using Numbers = std::vector<std::int64_t>;

// Small whole numbers make every sum exact, and give many ties.
std::vector<float> whole_values(RandomStream& random, std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.below(7)) - 3;
  return values;
}

std::vector<float> real_values(RandomStream& random, std::size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = random.symmetric(1);
  return values;
}

TopK by_sorting(std::span<const float> items, std::span<const float> queries, std::size_t dim, std::int64_t k,
                const SearchFilter& filter) {
  TopK top{k};
  for (std::size_t query = 0; query < queries.size() / dim; ++query) {
    const auto excluded = filter.excluded.subspan(
        filter.excluded_offsets[query], filter.excluded_offsets[query + 1] - filter.excluded_offsets[query]);
    std::vector<std::pair<double, std::int64_t>> all;
    for (std::int64_t item = 0; item * dim < items.size(); ++item) {
      if (std::ranges::count(excluded, item) != 0 ||
          (filter.candidates && std::ranges::count(*filter.candidates, item) == 0))
        continue;
      all.emplace_back(
          -std::inner_product(&items[item * dim], &items[item * dim] + dim, &queries[query * dim], 0.0),
          item);
    }
    std::ranges::sort(all);
    all.resize(k, {INFINITY, -1});
    for (const auto& [score, item] : all) {
      top.items.push_back(item);
      top.scores.push_back(static_cast<float>(-score));
    }
  }
  return top;
}

TEST(SearchIndex, GivesWhatSortingAllScoresDoesOnEveryInstructionSet) {
  for (const std::string& name : instruction_sets()) {
    set_instruction_set(name);
    RandomStream random(1);
    for (int round = 0; round < 60; ++round) {
      const std::size_t dim = 1 + random.below(70);
      const std::size_t count = 1 + random.below(150);
      const std::size_t queries = random.below(30);
      const auto k = static_cast<std::int64_t>(1 + random.below(40));
      const std::vector<float> items = whole_values(random, count * dim);
      const std::vector<float> asked = whole_values(random, queries * dim);
      Numbers excluded;
      Numbers offsets = {0};
      for (std::size_t query = 0; query < queries; ++query) {
        for (std::size_t left = random.below(20); left != 0; --left)
          excluded.push_back(static_cast<std::int64_t>(random.below(count)));
        offsets.push_back(std::ssize(excluded));
      }
      Numbers candidates(random.below(count));
      for (std::int64_t& item : candidates) item = static_cast<std::int64_t>(random.below(count));
      SearchFilter filter{excluded, offsets};
      if (round % 3 == 0) filter.candidates = candidates;
      const TopK found = SearchIndex(items, static_cast<std::int64_t>(dim)).search(asked, k, filter);
      const TopK expected = by_sorting(items, asked, dim, k, filter);
      ASSERT_EQ(found.items, expected.items) << name << ", round " << round;
      ASSERT_EQ(found.scores, expected.scores) << name << ", round " << round;
    }
  }
  set_instruction_set("auto");
}

// A list of all items rules none out by its rounded product.
TEST(SearchIndex, RoundingLosesNoItemAmongNearTiesOfAnyLength) {
  constexpr std::int64_t kDim = 41;
  constexpr std::int64_t kCount = 400;
  RandomStream random(5);
  for (const float scale : {1e-25F, 1e-10F, 1.0F, 1e15F}) {
    std::vector<float> items = real_values(random, kCount * kDim);
    for (std::size_t at = kDim; at < items.size(); ++at)
      items[at] = scale * (items[at % kDim] + 1e-4F * items[at]);
    const SearchIndex index(items, kDim);
    for (int round = 0; round < 20; ++round) {
      const std::vector<float> query = real_values(random, kDim);
      EXPECT_TRUE(std::ranges::equal(index.search(query, 5).items,
                                     std::span(index.search(query, kCount).items.data(), 5)))
          << scale;
    }
  }
}

TEST(SearchIndex, AScoreHasTheSameBitsAloneAndInABatch) {
  RandomStream random(2);
  const SearchIndex index(real_values(random, 500UL * 33), 33);
  const std::vector<float> queries = real_values(random, 20UL * 33);
  set_num_threads(3);
  const TopK together = index.search(queries, 5);
  set_num_threads(0);
  for (std::size_t query = 0; query < 20; ++query) {
    const TopK alone = index.search(std::span(queries).subspan(query * 33, 33), 5);
    EXPECT_TRUE(std::ranges::equal(alone.scores, std::span(together.scores).subspan(query * 5, 5)));
  }
}

TEST(SearchIndex, AnApproximateSearchReachesItsRecallAndFillsEveryList) {
  constexpr std::int64_t kDim = 8;
  constexpr std::int64_t kQueries = 200;
  RandomStream random(3);
  const SearchIndex exact(real_values(random, 3000 * kDim), kDim);
  const std::vector<float> queries = real_values(random, kQueries * kDim);
  const std::vector<float> samples = real_values(random, kQueries * kDim);
  const SearchIndex index = exact.with({.method = SearchMethod::approximate, .sample_queries = samples});
  EXPECT_FALSE(exact.recall());
  EXPECT_GE(index.recall().value_or(0), 0.95);
  // The last excludes more than the graph is asked for.
  for (const std::int64_t hidden : {1, 40, 1000}) {
    const Numbers excluded = exact.search(queries, hidden).items;
    Numbers offsets;
    for (std::int64_t query = 0; query <= kQueries; ++query) offsets.push_back(query * hidden);
    const TopK truth = exact.search(queries, 10, {excluded, offsets});
    const TopK found = index.search(queries, 10, {excluded, offsets});
    std::int64_t hits = 0;
    for (std::size_t place = 0; place < found.items.size(); ++place) {
      ASSERT_GE(found.items[place], 0);
      ASSERT_LE(found.scores[place], truth.scores[place]);
      hits += std::ranges::count(std::span(truth.scores).subspan(place / 10 * 10, 10), found.scores[place]);
    }
    EXPECT_GE(hits, 0.93 * 10 * kQueries) << hidden;
  }
}

TEST(SearchIndex, ABuildThatIsStoppedLeavesAnExactSearch) {
  // GCC 12 takes one on the stack for uninitialised.
  static const std::stop_source source;
  source.request_stop();
  const SearchIndex index(std::vector{1.0F, 3.0F, 2.0F}, 1,
                          {.method = SearchMethod::approximate, .stop = source.get_token()});
  EXPECT_FALSE(index.recall());
  EXPECT_THAT(index.search(std::vector{1.0F}, 4).items, ElementsAre(1, 2, 0, -1));
}

TEST(SearchIndex, RefusesBadInputByName) {
  const auto refused = [](const char* text) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
  };
  const std::vector<float> items = {1, 2, 3, 4};
  const SearchIndex index(items, 2);
  EXPECT_THAT([] { SearchIndex(std::vector{1.0F, NAN}, 1); }, refused("items[1] holds nan"));
  EXPECT_THAT([&] { SearchIndex(items, 3); }, refused("no whole vectors of 3"));
  EXPECT_THAT([&] { index.search(items, 0); }, refused("k must be at least 1"));
  EXPECT_THAT([&] { index.search(items, INT64_MAX); }, refused("do not fit in memory"));
  EXPECT_THAT([&] { index.search(items, 1, {Numbers{2}, Numbers{0, 1, 1}}); }, refused("excluded holds 2"));
  EXPECT_THAT([&] { index.search(items, 1, {Numbers{1}, Numbers{0, 1}}); }, refused("must be 3 numbers"));
}

}  // namespace
}  // namespace holdall
