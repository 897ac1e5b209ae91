#include "holdall/model/defaults.h"

#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Defaults, ARunFromAnEarlierModelTakesNoLongerStepsThanAFirstRun) {
  for (std::size_t features = 1; features < 300; ++features) {
    const auto rate = [&](bool goes_on) {
      return detail::optimizer_for({}, 1024, {features, goes_on}).learning_rate;
    };
    EXPECT_LE(rate(true), rate(false)) << features;
    if (features <= 40) {
      EXPECT_FLOAT_EQ(rate(true), 0.05F) << features;
    }
  }
}

}  // namespace
}  // namespace holdall::test
