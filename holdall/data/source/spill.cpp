#include "holdall/data/source/spill.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

namespace holdall::detail {

Spill::Extent Spill::append(std::span<const std::byte> bytes) {
  const Extent extent{size_.fetch_add(bytes.size()), bytes.size()};
  const std::size_t kept = part_in_memory(extent.offset, bytes.size());
  if (kept != 0) std::memcpy(memory_.data() + extent.offset, bytes.data(), kept);
  if (kept != bytes.size()) file_.write_at(extent.offset + kept - memory_.size(), bytes.subspan(kept));
  return extent;
}

void Spill::read_bytes(std::uint64_t offset, std::span<std::byte> bytes) const {
  const std::size_t kept = part_in_memory(offset, bytes.size());
  if (kept != 0) std::memcpy(bytes.data(), memory_.data() + offset, kept);
  if (kept != bytes.size()) file_.read_at(offset + kept - memory_.size(), bytes.subspan(kept));
}

std::size_t Spill::part_in_memory(std::uint64_t offset, std::size_t count) const {
  return offset < memory_.size() ? std::min<std::uint64_t>(count, memory_.size() - offset) : 0;
}

void Spill::release(const Extent& extent) const {
  const std::size_t kept = part_in_memory(extent.offset, extent.bytes);
  if (kept == extent.bytes) return;
  fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(extent.offset + kept - memory_.size()),
            static_cast<off_t>(extent.bytes - kept));
}

}  // namespace holdall::detail
