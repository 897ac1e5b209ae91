#include "holdall/base/crowding.h"

#include "tests/support/support.h"

namespace holdall::test {
namespace {

using namespace std::chrono_literals;

struct GaugedThread {
  bool is_crowded_after(std::chrono::nanoseconds running, std::chrono::nanoseconds queued, int period = 0) {
    total.running += running;
    total.queued += queued;
    return gauge.is_crowded(total, period);
  }

  detail::CoreTime total;
  detail::CrowdingGauge gauge;
};

TEST(CrowdingGauge, HalfACoreIsNoticedSoonHoweverLongItWasQuiet) {
  GaugedThread thread;
  for (int i = 0; i < 100; ++i) EXPECT_FALSE(thread.is_crowded_after(1s, 0ms));
  EXPECT_FALSE(thread.is_crowded_after(4ms, 4ms));
  EXPECT_FALSE(thread.is_crowded_after(4ms, 4ms));
  EXPECT_TRUE(thread.is_crowded_after(4ms, 4ms));
}

TEST(CrowdingGauge, ShortJobsOfOthersDoNotAddUp) {
  GaugedThread thread;
  for (int i = 0; i < 1000; ++i) EXPECT_FALSE(thread.is_crowded_after(5ms, i % 10 == 0 ? 6ms : 0ms));
}

TEST(CrowdingGauge, EachPeriodStartsAfresh) {
  GaugedThread thread;
  EXPECT_FALSE(thread.is_crowded_after(1s, 1s));
  EXPECT_TRUE(thread.is_crowded_after(1s, 1s));
  EXPECT_FALSE(thread.is_crowded_after(1s, 1s, 1));
  EXPECT_FALSE(thread.is_crowded_after(5ms, 0ms, 1));
}

TEST(RestSchedule, RestsGrowWhileTheCoresStaySharedAndShrinkAfterwards) {
  detail::RestSchedule rests;
  detail::RestSchedule::Time now;
  const auto rest_after = [&](std::chrono::milliseconds work) {
    now += work;
    EXPECT_FALSE(rests.is_resting(now));
    int length = 0;
    // Further calls come from the other threads of the team.
    for (rests.begin_rest(now); rests.is_resting(now); now += 1ms, ++length) rests.begin_rest(now);
    return length;
  };
  for (const int length : {250, 500, 1000, 2000, 4000, 4000}) EXPECT_EQ(rest_after(30ms), length);
  EXPECT_EQ(rest_after(3s), 250);
  EXPECT_EQ(rests.rests_begun(), 7);
}

}  // namespace
}  // namespace holdall::test
