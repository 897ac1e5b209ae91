#include "holdall/model/inference/distinct_batch.h"

#include <set>
#include <utility>
#include <vector>

#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using Bag = std::vector<std::pair<std::int32_t, float>>;

// Categories with few and with many values, and between them lists that differ in their weights alone too.
// The last has ids with the same low bits, which all fall on one place of a hash table.
detail::ExampleBatch batch_of(std::size_t examples, std::vector<std::vector<Bag>>& bags) {
  detail::RandomStream random(examples);
  const auto below = [&](double limit) { return static_cast<std::int32_t>(random.uniform() * limit); };
  detail::ExampleBatch batch;
  batch.weights.resize(examples);
  batch.offsets = {0};
  for (const double values : {3.0, 2.0, 2e9, 40.0}) {
    const bool is_list = bags.size() == 1;
    for (Bag& bag : bags.emplace_back(examples)) {
      for (std::int32_t items = is_list ? below(3) : 1; items > 0; --items) {
        batch.indices.push_back(below(values) << (bags.size() == 4 ? 16 : 0));
        batch.id_weights.push_back(is_list ? static_cast<float>(1 + below(2)) : 1);
        bag.emplace_back(batch.indices.back(), batch.id_weights.back());
      }
      batch.offsets.push_back(static_cast<std::int32_t>(batch.indices.size()));
    }
  }
  return batch;
}

TEST(DistinctBatch, HoldsEachBagOnceAndGivesEachExampleItsOwn) {
  const std::vector<detail::Feature> features = {{.type = detail::FeatureType::category},
                                                 {.type = detail::FeatureType::bag},
                                                 {.type = detail::FeatureType::category},
                                                 {.type = detail::FeatureType::category}};
  detail::DistinctBatch distinct;
  for (const std::size_t examples : {700, 0, 1, 33}) {
    for (const bool merges : {true, false}) {
      std::vector<std::vector<Bag>> bags;
      distinct.take(batch_of(examples, bags), features, merges, 2);
      for (std::size_t feature = 0; feature < features.size(); ++feature) {
        const auto offsets = distinct.offsets_of(feature);
        EXPECT_EQ(offsets.size() - 1,
                  merges ? std::set(bags[feature].begin(), bags[feature].end()).size() : examples);
        for (std::size_t example = 0; example < examples; ++example) {
          const std::uint32_t slot = distinct.slots().of_field(feature)[example];
          Bag bag;
          for (std::int32_t at = offsets[slot]; at < offsets[slot + 1]; ++at)
            bag.emplace_back(distinct.ids()[at], distinct.id_weights()[at]);
          ASSERT_EQ(bag, bags[feature][example]);
        }
      }
    }
  }
}

}  // namespace
}  // namespace holdall::test
