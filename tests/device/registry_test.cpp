#include "holdall/device/event.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

// Two devices that work as the CPU does, and lack `interprocess`.
DeviceKind imitation(const std::string& name, const std::shared_ptr<EventOptions>& given) {
  const DeviceKind cpu = device_kinds().front();
  return {
      .name = name,
      .count = [] { return 2; },
      .flags = {.enable_timing = true, .blocking = true},
      .make_stream = cpu.make_stream,
      .make_event = [=](const Device& device,
                        const EventOptions& options) { return cpu.make_event(device, *given = options); }};
}

TEST(Registry, ANewKindGetsItsFlagsAndItsShareOfDevices) {
  const auto given = std::make_shared<EventOptions>();
  register_device_kind(imitation("npu", given));
  const ScopedEnvironment environment({{"RANK", "7"}, {"LOCAL_RANK", "3"}, {"TORCH_DEVICE", "npu"}});
  Event event = get_default_event("", true, true);
  EXPECT_EQ(*given, (EventOptions{.enable_timing = true, .blocking = true}));
  EXPECT_EQ(to_string(event.device()), "npu:1");
  EXPECT_EQ(event.rank(), 7);
  EXPECT_EQ(event.local_rank(), 3);
  EXPECT_EQ(to_string(choose_device("npu:0")), "npu:0");
  EXPECT_EQ(to_string(choose_device("cpu")), "cpu:0");
  EXPECT_THAT(error_of([] { choose_device("npu:2"); }), HasSubstr("npu:1"));
  EXPECT_THAT(error_of([&] { event.record(Stream("cpu")); }), HasSubstr("a stream on cpu:0"));
  EXPECT_THAT(error_of([&] { register_device_kind(imitation("npu", given)); }), HasSubstr("already"));

  const CapturedLog log;
  for (int round = 0; round < 2; ++round) EXPECT_FALSE(Event({.interprocess = true}).options().interprocess);
  EXPECT_THAT(log.lines, ElementsAre("npu events cannot have interprocess, so it is off"));
}

TEST(Registry, AnAbsentKindFallsBackOnceAndAMisspeltOneIsRefused) {
  const CapturedLog log;
  for (int round = 0; round < 2; ++round) {
    const Event event = get_default_event("mps", false, true, true);
    EXPECT_EQ(event.device(), Device{});
    EXPECT_EQ(event.options(), (EventOptions{.blocking = true, .interprocess = true}));
  }
  EXPECT_THAT(log.lines, ElementsAre(AllOf(HasSubstr("no mps device"), HasSubstr("CPU"))));
  EXPECT_THAT(error_of([] { get_default_event("cdua"); }), HasSubstr("did you mean \"cuda\""));
  EXPECT_THAT(error_of([] { get_default_event("cuda:x"); }), HasSubstr("whole number"));
  const ScopedEnvironment environment({{"TORCH_DEVICE", "gpu"}, {"RANK", std::nullopt}});
  EXPECT_THAT(error_of([] { get_default_event(); }), HasSubstr("TORCH_DEVICE"));
}

}  // namespace
}  // namespace holdall::test
