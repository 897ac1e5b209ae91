#include "holdall/base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <new>

#include "holdall/base/cgroup.h"
#include "holdall/base/fail.h"
#include "holdall/base/round_up.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

// The sanitizer guards the edges of heap blocks only.
bool is_mapped([[maybe_unused]] std::size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return bytes >= 32 * kHugePage;
#else
  return bytes >= kHugePage;
#endif
}

std::byte* map_on_huge_pages(std::size_t bytes) {
  const std::size_t length = round_up(bytes, page_size());
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail<Error>("out of memory: cannot allocate {}", format_bytes(bytes));
  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  const std::size_t lead = round_up(address, kHugePage) - address;
  std::byte* block = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(block + length, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(block, length, MADV_HUGEPAGE);
#endif
  return block;
}

}  // namespace

Memory::Memory(std::size_t bytes) {
  if (bytes == 0) return;
  if (is_mapped(bytes)) {
    block_ = {map_on_huge_pages(bytes), Release{bytes}};
  } else {
    block_ = {static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kCacheLine})), Release{bytes}};
    std::memset(block_.get(), 0, bytes);
  }
}

void Memory::discard_first(std::size_t bytes) const {
  if (is_mapped(size())) madvise(data(), std::min(bytes, size()) / kHugePage * kHugePage, MADV_DONTNEED);
}

void Memory::Release::operator()(std::byte* block) const {
  if (is_mapped(bytes)) {
    munmap(block, bytes);
  } else {
    ::operator delete(block, std::align_val_t{kCacheLine});
  }
}

void prefer_huge_pages([[maybe_unused]] std::span<std::byte> bytes) {
#ifdef MADV_HUGEPAGE
  // MADV_COLLAPSE, which Linux 6.1 has and its C library does not name. Both calls may fail harmlessly.
  constexpr int kCollapse = 25;
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t lead = round_up(address, kHugePage) - address;
  if (bytes.size() < lead + kHugePage) return;
  const std::size_t length = (bytes.size() - lead) / kHugePage * kHugePage;
  madvise(bytes.data() + lead, length, MADV_HUGEPAGE);
  madvise(bytes.data() + lead, length, kCollapse);
#endif
}

std::size_t memory_limit() {
  const std::size_t machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
  const auto group = cgroup_memory_limit();
  return group ? std::min(machine, static_cast<std::size_t>(*group)) : machine;
}

std::size_t resident_bytes() {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * page_size();
}

}  // namespace holdall::detail
