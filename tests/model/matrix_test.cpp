#include "holdall/model/network/matrix.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <thread>

namespace holdall::detail {
namespace {

std::atomic<std::uintptr_t> stack_begin = 0;
std::atomic<std::size_t> stack_bytes = 0;
std::atomic<int> handled_signals = 0;
std::atomic<int> signals_off_the_stack = 0;

void note_own_frame(int) {
  if (reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - stack_begin >= stack_bytes)
    ++signals_off_the_stack;
  ++handled_signals;
}

void note_own_stack() {
  pthread_attr_t attributes;
  ASSERT_EQ(pthread_getattr_np(pthread_self(), &attributes), 0);
  void* begin = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &begin, &bytes);
  pthread_attr_destroy(&attributes);
  stack_begin = reinterpret_cast<std::uintptr_t>(begin);
  stack_bytes = bytes;
}

TEST(Multiply, ASignalsHandlerNeverRunsOnTheHeap) {
  constexpr std::size_t kSide = 48;
  constexpr std::size_t kDepth = 600;
  constexpr int kSignals = 200;
  std::array<Scratch<float>, 3> memory;
  const Matrix left = matrix_in(memory[0], kDepth, kSide);
  const Matrix right = matrix_in(memory[1], kDepth, kSide);
  const Matrix product = matrix_in(memory[2], kSide, kSide);
  fill(left, 1);
  fill(right, 2);
  note_own_stack();
  const auto previous = std::signal(SIGUSR1, note_own_frame);
  std::thread sender([target = pthread_self()] {
    while (handled_signals < kSignals) {
      pthread_kill(target, SIGUSR1);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  });
  while (handled_signals < kSignals) multiply(left.t(), right, product);
  sender.join();
  // Ignoring a signal drops one that is still pending.
  std::signal(SIGUSR1, SIG_IGN);
  std::signal(SIGUSR1, previous);
  EXPECT_EQ(signals_off_the_stack, 0);
  EXPECT_EQ(product[kSide - 1][kSide - 1], 2 * kDepth);
}

}  // namespace
}  // namespace holdall::detail
