#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <stdexcept>
#include <thread>

#include "holdall/device/event.h"
#include "tests/device/gate.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using namespace std::chrono_literals;

// A forked process, which exits with 0 if `body` returns true.
class Child {
 public:
  explicit Child(const std::function<bool()>& body) : id_(fork()) {
    if (id_ != 0) return;
    alarm(30);
    try {
      _exit(body() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }

  int status() const {
    int status = 0;
    waitpid(id_, &status, 0);
    return status;
  }

  void kill() const { ::kill(id_, SIGKILL); }

 private:
  pid_t id_;
};

TEST(CpuStream, RunsWorkInOrderOnAnotherThreadAndFinishesItWhenDestroyed) {
  std::vector<int> order;
  std::thread::id worker;
  {
    const Stream stream;
    for (int number = 0; number < 1000; ++number)
      stream.enqueue([&order, number] { order.push_back(number); });
    stream.enqueue([&] { worker = std::this_thread::get_id(); });
  }
  EXPECT_EQ(order.size(), 1000);
  EXPECT_TRUE(std::ranges::is_sorted(order));
  EXPECT_NE(worker, std::this_thread::get_id());
}

TEST(CpuStream, AFailureSkipsDependentWorkUntilItIsCollected) {
  const Stream stream;
  const Stream follower;
  Event event({}, "cpu");
  int runs = 0;
  stream.enqueue([] { throw std::out_of_range("lost"); });
  stream.enqueue([&] { ++runs; });
  event.record(stream);
  event.wait(follower);
  follower.enqueue([&] { ++runs; });
  EXPECT_THROW(event.synchronize(), std::out_of_range);
  EXPECT_THROW(follower.synchronize(), std::out_of_range);
  EXPECT_THROW(stream.synchronize(), std::out_of_range);
  EXPECT_EQ(runs, 0);
  stream.enqueue([&] { ++runs; });
  stream.synchronize();
  EXPECT_EQ(runs, 1);
}

TEST(CpuStream, AFailureThatNobodyCollectsIsLogged) {
  const CapturedLog log;
  Stream().enqueue([] { throw Error("lost"); });
  EXPECT_THAT(log.lines, ElementsAre(HasSubstr("lost")));
}

TEST(CpuStream, WorkCannotWaitForItsOwnStream) {
  const Stream stream;
  stream.enqueue([&] { stream.synchronize(); });
  EXPECT_THAT(error_of<Error>([&] { stream.synchronize(); }), HasSubstr("cannot wait for that stream"));
  Event shared({.interprocess = true}, stream);
  Gate gate(stream);
  stream.enqueue([&] { shared.synchronize(); });
  shared.record(stream);
  gate.open();
  EXPECT_THAT(error_of<Error>([&] { stream.synchronize(); }), HasSubstr("cannot wait for that stream"));
}

TEST(CpuStream, StartsAgainInAForkedChild) {
  const Stream stream;
  Event event({}, "cpu");
  const Gate gate(stream);
  event.record(stream);
  gate.wait_until_reached();
  const Child child([&] {
    bool ran = false;
    stream.enqueue([&] { ran = true; });
    stream.synchronize();
    return ran && error_of<Error>([&] { event.synchronize(); }).find("parent") != std::string::npos;
  });
  EXPECT_EQ(child.status(), 0);
}

TEST(CpuEvent, ABlockingWaitSleeps) {
  const auto cpu_seconds = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  const Stream stream;
  Event event({.blocking = true}, "cpu");
  stream.enqueue([] { std::this_thread::sleep_for(400ms); });
  event.record(stream);
  const double before = cpu_seconds();
  event.synchronize();
  EXPECT_LT(cpu_seconds() - before, 0.1);
}

TEST(CpuEvent, CrossesProcesses) {
  const Stream stream;
  Event event({.interprocess = true}, "cpu");
  Event seen({.interprocess = true}, "cpu");
  Gate gate(stream);
  event.record(stream);
  const std::string handle = event.ipc_handle();
  gate.wait_until_reached();
  const Child child([&] {
    const Event opened = Event::from_ipc_handle("cpu", handle, true);
    const bool was_pending = !opened.query();
    // The parent opens its gate when it finds this mark pending.
    const Stream own;
    opened.wait(own);
    seen.record(own);
    own.synchronize();
    return was_pending && opened.query();
  });
  for (int round = 0; round < 20'000 && seen.query(); ++round) std::this_thread::sleep_for(1ms);
  std::this_thread::sleep_for(20ms);
  EXPECT_FALSE(seen.query());
  gate.open();
  seen.synchronize();
  EXPECT_EQ(child.status(), 0);
}

TEST(CpuEvent, NamesAFrozenOrDeadRank) {
  const Event event({.interprocess = true}, "cpu");
  const std::string handle = event.ipc_handle();
  const Child child([&] {
    const ScopedEnvironment environment({{"RANK", "3"}, {"WORLD_SIZE", "4"}});
    const Stream stream;
    const Gate gate(stream);
    Event::from_ipc_handle("cpu", handle).record(stream);
    return pause() == 0;
  });
  for (int round = 0; round < 20'000 && event.query(); ++round) std::this_thread::sleep_for(1ms);
  EXPECT_THAT(error_of<TimeoutError>([&] { event.synchronize(10ms); }), HasSubstr("rank 3"));
  child.kill();
  EXPECT_THAT(error_of<Error>([&] { event.synchronize(); }), AllOf(HasSubstr("rank 3"), HasSubstr("ended")));
  EXPECT_NE(child.status(), 0);
}

TEST(CpuEvent, RefusesABadOrStaleHandle) {
  const std::string stale = Event({.interprocess = true}, "cpu").ipc_handle();
  const Event successor({.interprocess = true}, "cpu");
  EXPECT_THAT(error_of([&] { Event::from_ipc_handle("cpu", stale); }), HasSubstr("no longer exists"));
  EXPECT_THAT(error_of([] { Event::from_ipc_handle("cpu", "x"); }), HasSubstr("not the handle"));
}

}  // namespace
}  // namespace holdall::test
