#include "holdall/base/team.h"

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "holdall/base/parallel.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

bool is_pool_worker() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()) == "holdall-worker";
}

void keep_to_one_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  ASSERT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
}

// Runs loops of four threads on one core until `task` has run on a worker of the pool.
template <class Task>
bool crowd_until_pool_runs(const Task& task) {
  std::atomic<bool> has_run = false;
  std::thread([&] {
    keep_to_one_core();
    const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    while (!has_run && std::chrono::steady_clock::now() < end) {
      detail::parallel_for(16, 4, [&](std::int64_t, int worker) {
        const auto busy_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
        while (std::chrono::steady_clock::now() < busy_until) continue;
        if (!is_pool_worker()) return;
        task(worker);
        has_run = true;
      });
    }
  }).join();
  return has_run;
}

TEST(Team, ThePoolTakesOverOnCrowdedCoresAndKeepsInnerLoopsSerial) {
  if (detail::has_openmp_settings()) GTEST_SKIP() << "the environment has settings for OpenMP";
  EXPECT_TRUE(crowd_until_pool_runs([](int worker) {
    EXPECT_THAT(worker, AllOf(::testing::Ge(1), ::testing::Lt(4)));
    const auto outer = std::this_thread::get_id();
    detail::parallel_for(3, 3, [&](std::int64_t, int inner) {
      EXPECT_EQ(inner, 0);
      EXPECT_EQ(std::this_thread::get_id(), outer);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }));
}

TEST(Team, AHostGetsOpenMpBackAfterTheCoresWereCrowded) {
  if (detail::has_openmp_settings()) GTEST_SKIP() << "the environment has settings for OpenMP";
  ASSERT_TRUE(crowd_until_pool_runs([](int) {}));
  const detail::HostThreadsScope host(2);
  std::atomic<bool> is_back = false;
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!is_back && std::chrono::steady_clock::now() < end) {
    detail::parallel_for(4, 2, [&](std::int64_t, int worker) {
      if (worker != 0 && !is_pool_worker()) is_back = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  EXPECT_TRUE(is_back);
}

TEST(Team, SettingsForOpenMpKeepItInUse) {
  if (detail::has_openmp_settings()) GTEST_SKIP() << "the environment has settings for OpenMP";
  const auto counts = [](const std::string& name, const std::string& value) {
    const ScopedEnvironment environment(ScopedEnvironment::Values{{name, value}});
    return detail::has_openmp_settings();
  };
  EXPECT_TRUE(counts("OMP_WAIT_POLICY", "active"));
  EXPECT_TRUE(counts("GOMP_SPINCOUNT", "1000"));
  EXPECT_TRUE(counts("OMP_THREAD_LIMIT", "2"));
  EXPECT_FALSE(counts("OMP_WAIT_POLICY", ""));
  EXPECT_FALSE(counts("OMP_NUM_THREADS", "2"));
}

}  // namespace
}  // namespace holdall::test
