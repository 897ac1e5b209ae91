#include "python/bindings/output_pool.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "holdall/base/round_up.h"

namespace holdall::python {
namespace {

constexpr std::size_t kMostKept = 4;

}  // namespace

Result<float> OutputPool::take(std::span<const std::size_t> shape) {
  const std::size_t bytes = std::max(
      detail::kCacheLine, std::accumulate(shape.begin(), shape.end(), sizeof(float), std::multiplies{}));
  free_->reserve(kMostKept);
  auto loan = std::make_unique<Loan>(Loan{.pool = free_});
  // A user may keep many outputs, so a small one must not occupy a large block.
  const auto fitting = std::find_if(free_->rbegin(), free_->rend(), [&](const detail::Memory& block) {
    return block.size() >= bytes && block.size() <= bytes + bytes / 4;
  });
  if (fitting != free_->rend()) {
    loan->memory = std::move(*fitting);
    free_->erase(std::next(fitting).base());
  } else {
    // Rounding lets a size that wanders from batch to batch find its block again.
    loan->memory = detail::Memory(detail::round_up(bytes, std::bit_floor(bytes) / 16));
  }
  auto* values = reinterpret_cast<float*>(loan->memory.data());
  return {values, shape.size(), shape.data(), nb::capsule(loan.release(), give_back)};
}

void OutputPool::give_back(void* erased) noexcept {
  const std::unique_ptr<Loan> loan(static_cast<Loan*>(erased));
  const std::shared_ptr<Blocks> pool = loan->pool.lock();
  if (!pool) return;
  if (pool->size() == kMostKept) pool->erase(pool->begin());
  pool->push_back(std::move(loan->memory));
}

}  // namespace holdall::python
