#include "holdall/model/network/matrix.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::detail {
namespace {

// A matrix of random values as `multiply` sees it. It ends with its last value, for the sanitizer's sake.
class Operand {
 public:
  Operand(std::size_t rows, std::size_t columns, bool is_transposed, std::size_t gap, RandomStream& random) {
    if (is_transposed) std::swap(rows, columns);
    values.resize(rows == 0 ? 0 : rows * (columns + gap) - gap);
    for (float& value : values) value = random.symmetric(1);
    matrix = {values.data(), rows, columns, columns + gap, is_transposed};
  }

  double at(std::size_t row, std::size_t column) const {
    return matrix.transposed ? matrix[column][row] : matrix[row][column];
  }

  std::vector<float> values;
  Matrix matrix;
};

template <class Choices>
auto one_of(const Choices& choices, RandomStream& random) {
  return choices.at(random.below(choices.size()));
}

// Around the edges of vectors and blocks.
constexpr std::array<std::size_t, 13> kSides = {1, 1, 3, 5, 8, 13, 16, 33, 47, 64, 65, 101, 200};
constexpr std::array<std::size_t, 4> kGaps = {0, 0, 3, 250};

HOLDALL_ON_EVERY_INSTRUCTION_SET(Multiply);

TEST_P(Multiply, AgreesWithDoublePrecisionAndWritesNothingElse) {
  RandomStream random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::size_t rows = one_of(kSides, random);
    const std::size_t columns = one_of(kSides, random);
    const std::size_t depth = trial % 25 == 0 ? 0 : one_of(kSides, random);
    const Operand left(rows, depth, (trial & 1) != 0, one_of(kGaps, random), random);
    const Operand right(depth, columns, (trial & 2) != 0, one_of(kGaps, random), random);
    const Operand product(rows, columns, false, one_of(kGaps, random), random);
    const bool adds = (trial & 4) != 0;
    const std::vector<float> before = product.values;
    multiply(left.matrix, right.matrix, product.matrix, adds ? Write::add : Write::replace);
    for (std::size_t at = 0; at < before.size(); ++at) {
      const std::size_t row = at / product.matrix.stride;
      const std::size_t column = at % product.matrix.stride;
      double expected = adds || column >= columns ? before[at] : 0;
      for (std::size_t k = 0; k < depth && column < columns; ++k)
        expected += left.at(row, k) * right.at(k, column);
      ASSERT_NEAR(product.values[at], expected, column < columns ? 2e-5 : 0) << "trial " << trial;
    }
  }
}

TEST_P(Multiply, ARowHasTheSameBitsAmongAnyOthers) {
  RandomStream random(2);
  for (int trial = 0; trial < 60; ++trial) {
    constexpr std::size_t kRows = 23;
    const std::size_t columns = one_of(kSides, random);
    const std::size_t depth = one_of(kSides, random);
    const Operand left(kRows, depth, false, 0, random);
    const Operand right(depth, columns, trial % 2 != 0, one_of(kGaps, random), random);
    const Operand together(kRows, columns, false, 0, random);
    const Operand apart(kRows, columns, false, 0, random);
    multiply(left.matrix, right.matrix, together.matrix);
    for (std::size_t row = 0; row < kRows; ++row)
      multiply(left.matrix.some_rows(row, 1), right.matrix, apart.matrix.some_rows(row, 1));
    ASSERT_EQ(together.values, apart.values) << "trial " << trial;
  }
}

TEST_P(Multiply, ALongSumKeepsItsSmallTerms) {
  constexpr std::size_t kDepth = 200'000;
  constexpr float kValue = 0.1F;
  std::vector<float> values(kDepth * 2, kValue);
  const Matrix tall{values.data(), kDepth, 2, 2};
  std::array<float, 4> gram{};
  multiply(tall.t(), tall, {gram.data(), 2, 2, 2});
  EXPECT_NEAR(gram[3] / (double{kValue} * kValue * kDepth), 1, 1e-4);
}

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

// A kernel that points the stack at a buffer of its own lets a signal's handler overwrite the heap.
TEST_P(Multiply, ASignalsHandlerNeverRunsOnTheHeap) {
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
  handled_signals = signals_off_the_stack = 0;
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
