// Memory for an operator's outputs.
#pragma once

#include <memory>
#include <vector>

#include "holdall/base/memory.h"
#include "python/bindings/arrays.h"

namespace holdall::python {

/// An output returns here when Python drops its last view. Fresh memory would cost a page fault for every
/// 4 KiB, which can take longer than the lookup. The GIL guards the pool.
class OutputPool {
 public:
  /// The values are unspecified.
  Result<float> take(std::span<const std::size_t> shape);

 private:
  using Blocks = std::vector<detail::Memory>;
  struct Loan {
    detail::Memory memory;
    std::weak_ptr<Blocks> pool;
  };
  static void give_back(void* erased) noexcept;

  /// The most recently used comes last.
  std::shared_ptr<Blocks> free_ = std::make_shared<Blocks>();
};

}  // namespace holdall::python
