#include "holdall/data/source/spill.h"

#include <fcntl.h>

namespace holdall::detail {

Spill::Extent Spill::append(std::span<const std::byte> bytes) {
  const Extent extent{size_.fetch_add(bytes.size()), bytes.size()};
  file_.write_at(extent.offset, bytes);
  return extent;
}

void Spill::release(const Extent& extent) const {
  fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent.offset),
            static_cast<off_t>(extent.bytes));
}

}  // namespace holdall::detail
