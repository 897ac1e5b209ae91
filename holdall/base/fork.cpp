#include "holdall/base/fork.h"

#include <pthread.h>

#include <atomic>

namespace holdall::detail {
namespace {

std::atomic<int> depth{0};
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { ++depth; });

}  // namespace

int fork_depth() { return depth; }

}  // namespace holdall::detail
