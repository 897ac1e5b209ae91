// What every kind of device must do. It runs on each one that is present.
#include <thread>

#include "holdall/device/event.h"
#include "tests/device/gate.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using namespace std::chrono_literals;

std::vector<std::string> present_kinds() {
  std::vector<std::string> names;
  for (const DeviceKind& kind : device_kinds()) {
    if (kind.count() > 0) names.push_back(kind.name);
  }
  return names;
}

class Conformance : public ::testing::TestWithParam<std::string> {
 protected:
  static Event timed() { return get_default_event(GetParam(), true); }

  Stream stream_{GetParam()};
  Stream other_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Devices, Conformance, ::testing::ValuesIn(present_kinds()),
                         [](const auto& test) { return test.param; });

TEST_P(Conformance, AnUnrecordedEventIsFinished) {
  const Event event = timed();
  EXPECT_TRUE(event.query());
  event.wait(stream_);
  event.synchronize(10s);
  stream_.synchronize(10s);
  EXPECT_EQ(event.device().type, GetParam());
}

TEST_P(Conformance, AMarkFollowsTheWorkBeforeItAndThenStaysReached) {
  for (const bool blocking : {false, true}) {
    Event event({.blocking = blocking}, GetParam());
    Gate before(stream_);
    event.record(stream_);
    const Gate after(stream_);
    EXPECT_FALSE(event.query());
    EXPECT_THROW(event.synchronize(1ms), TimeoutError);
    before.open();
    event.synchronize();
    event.synchronize(0s);
    EXPECT_TRUE(event.query());
    EXPECT_FALSE(stream_.query());
  }
}

TEST_P(Conformance, WaitHoldsBackTheStreamAtTheMarkOfThatMoment) {
  Event event = timed();
  std::vector<int> order;
  Gate gate(stream_);
  stream_.enqueue([&] { order.push_back(1); });
  event.record(stream_);
  event.wait(other_);
  other_.enqueue([&] { order.push_back(2); });

  event.record();
  event.synchronize(10s);
  EXPECT_THROW(other_.synchronize(20ms), TimeoutError);
  gate.open();
  other_.synchronize();
  EXPECT_THAT(order, ElementsAre(1, 2));
}

TEST_P(Conformance, TimesAKnownDelayInMilliseconds) {
  Event start = timed();
  Event end = timed();
  const auto began = std::chrono::steady_clock::now();
  {
    const StreamScope scope(stream_);
    Gate gate(stream_);
    start.record();
    stream_.enqueue([] { std::this_thread::sleep_for(30ms); });
    end.record();
  }
  end.synchronize();
  const std::chrono::duration<double, std::milli> outer = std::chrono::steady_clock::now() - began;
  EXPECT_THAT(start.elapsed_time(end), AllOf(::testing::Ge(29.9), ::testing::Le(outer.count())));
  EXPECT_EQ(end.elapsed_time(start), -start.elapsed_time(end));
  for (int round = 0; round < 1000; ++round) {
    start.record(stream_);
    end.record(stream_);
    end.synchronize();
    ASSERT_GE(start.elapsed_time(end), 0);
  }
}

TEST_P(Conformance, ElapsedTimeSaysWhatIsMissing) {
  Event start = timed();
  Event end = timed();
  Event untimed({}, GetParam());
  start.record(stream_);
  untimed.record(stream_);
  EXPECT_THAT(error_of([&] { start.elapsed_time(untimed); }), HasSubstr("enable_timing"));
  EXPECT_THAT(error_of([&] { start.elapsed_time(end); }), HasSubstr("recorded"));
  const Gate gate(stream_);
  end.record(stream_);
  EXPECT_THAT(error_of<Error>([&] { start.elapsed_time(end); }), HasSubstr("finished"));
  EXPECT_THAT(error_of([] { get_default_event(GetParam(), true, false, true); }), HasSubstr("both"));
  EXPECT_THAT(error_of([&] { start.ipc_handle(); }), HasSubstr("interprocess"));
}

}  // namespace
}  // namespace holdall::test
