#include "holdall/data/source/spill.h"

namespace holdall::detail {

Spill::Extent Spill::append(std::span<const std::byte> bytes) {
  const Extent extent{size_.fetch_add(bytes.size()), bytes.size()};
  file_.write_at(extent.offset, bytes);
  return extent;
}

}  // namespace holdall::detail
