#include "holdall/base/worker_pool.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <thread>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

void run_on_pool(int threads, const std::function<void(int)>& body) {
  struct Work final : detail::SharedWork {
    void run(int worker) noexcept override { (*body)(worker); }
    const std::function<void(int)>* body = nullptr;
  } work;
  work.body = &body;
  detail::run_on_worker_pool(work, threads);
}

// Each of the threads waits for all the others.
std::vector<int> visits_of_workers(int threads) {
  std::vector<int> visits(threads);
  std::atomic<int> arrived = 0;
  run_on_pool(threads, [&](int worker) {
    for (++arrived; arrived < threads;) usleep(100);
    if (worker != 0) usleep(2000);
    ++visits.at(worker);
  });
  return visits;
}

TEST(WorkerPool, WakesEachWorkerAndWaitsForIt) {
  for (const int threads : {3, 6, 1, 2}) {
    EXPECT_EQ(visits_of_workers(threads), std::vector<int>(threads, 1));
    usleep(2000);
  }
}

TEST(WorkerPool, NoWorkerRunsAfterTheCallHasReturned) {
  std::atomic<int> current = -1;
  std::atomic<int> late = 0;
  for (int call = 0; call < trials(20000); ++call) {
    std::atomic<int> next = 0;
    std::array<int, 8> visits{};
    current = call;
    run_on_pool(2 + call % 3, [&, call](int) {
      for (int task = next++; task < std::ssize(visits); task = next++) ++visits[task];
      if (current != call) ++late;
    });
    current = -1;
    ASSERT_THAT(visits, ::testing::Each(1));
    if (call % 100 == 0) usleep(100);
  }
  EXPECT_EQ(late, 0);
}

TEST(WorkerPool, ServesADestructorThatRunsAfterItsOwn) {
  struct LastWords {
    ~LastWords() {
      run_on_pool(3, [&](int worker) { *calls += worker == 0 ? 1 : 0; });
    }
    std::atomic<int>* calls = nullptr;
  };
  std::atomic<int> calls = 0;
  std::thread([&] {
    thread_local LastWords last_words;
    last_words.calls = &calls;
    visits_of_workers(3);
  }).join();
  EXPECT_EQ(calls, 1);
}

TEST(WorkerPool, AForkedChildExitsWithoutItsParentsWorkers) {
  visits_of_workers(3);
  EXPECT_EXIT((alarm(20), std::exit(7)), ::testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace holdall::test
