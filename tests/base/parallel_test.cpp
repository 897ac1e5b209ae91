#include "holdall/base/parallel.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <vector>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Parallel, RangesCoverEveryItemOnce) {
  const ScopedThreads threads(3);
  std::vector<int> visits(1001);
  detail::parallel_ranges(1001, 10, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_THAT(visits, ::testing::Each(1));
}

TEST(Parallel, TheLowestFailingTaskIsReported) {
  const ScopedThreads threads(4);
  const auto body = [](std::int64_t task) {
    if (task == 7) usleep(2000);
    if (task >= 7) throw ValueError(std::to_string(task));
  };
  EXPECT_EQ(error_of([&] { detail::parallel_for(100, body); }), "7");
}

TEST(Parallel, AForkedChildDoesNotWaitForItsParentsThreads) {
  const ScopedThreads threads(2);
  std::atomic<int> done = 0;
  detail::parallel_for(8, [&](std::int64_t) { ++done; });
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    detail::parallel_for(8, [&](std::int64_t) { ++done; });
    _exit(done);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 16);
}

TEST(Parallel, RefusesAnAbsurdThreadCount) {
  EXPECT_THAT(error_of([] { set_num_threads(-1); }), HasSubstr("not -1"));
}

}  // namespace
}  // namespace holdall::test
