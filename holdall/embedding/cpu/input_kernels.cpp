// Checking and narrowing a batch. The compiler vectorises these loops for each instruction set.
#include <algorithm>

#include "holdall/embedding/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "holdall/embedding/cpu/input_kernels.cpp"
#include <hwy/foreach_target.h>

#include "holdall/embedding/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace holdall::detail::HWY_NAMESPACE {
namespace {

template <class T>
BagShape narrow_offsets_of(const T* HWY_RESTRICT offsets, std::size_t bags,
                           std::uint32_t* HWY_RESTRICT narrow) {
  using Unsigned = std::make_unsigned_t<T>;
  if (offsets[bags] - offsets[0] == static_cast<T>(bags)) {
    const auto first = static_cast<Unsigned>(offsets[0]);
    Unsigned differences = 0;
    for (Unsigned bag = 0; bag < bags; ++bag)
      differences |= static_cast<Unsigned>(offsets[bag]) ^ (first + bag);
    if (differences == 0) return BagShape::one_id_each;
  }
  Unsigned falls = offsets[0] > offsets[1] ? 1 : 0;
  for (std::size_t bag = 1; bag < bags; ++bag) {
    falls |= offsets[bag] > offsets[bag + 1] ? 1 : 0;
    narrow[bag] = static_cast<std::uint32_t>(offsets[bag]);
  }
  return falls != 0 ? BagShape::malformed : BagShape::ragged;
}

template <class T>
std::int64_t narrow_ids_of(const T* HWY_RESTRICT ids, std::size_t count, std::size_t rows,
                           std::uint32_t* HWY_RESTRICT narrow) {
  using Unsigned = std::make_unsigned_t<T>;
  // As unsigned numbers, negative ids lie above this too.
  const auto last_row = static_cast<Unsigned>(std::min<std::size_t>(rows - 1, std::numeric_limits<T>::max()));
  Unsigned bad = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const auto id = static_cast<Unsigned>(ids[i]);
    bad += id > last_row ? 1 : 0;
    narrow[i] = static_cast<std::uint32_t>(id > last_row ? 0 : id);
  }
  return static_cast<std::int64_t>(bad);
}

}  // namespace

BagShape narrow_offsets(const IndexSpan& offsets, std::size_t first, std::size_t end, std::uint32_t* narrow) {
  return offsets.is_int64() ? narrow_offsets_of(static_cast<const std::int64_t*>(offsets.data()) + first,
                                                end - first, narrow + first)
                            : narrow_offsets_of(static_cast<const std::int32_t*>(offsets.data()) + first,
                                                end - first, narrow + first);
}

std::int64_t narrow_ids(const IndexSpan& ids, std::size_t first, std::size_t end, std::size_t rows,
                        std::uint32_t* narrow) {
  return ids.is_int64() ? narrow_ids_of(static_cast<const std::int64_t*>(ids.data()) + first, end - first,
                                        rows, narrow + first)
                        : narrow_ids_of(static_cast<const std::int32_t*>(ids.data()) + first, end - first,
                                        rows, narrow + first);
}

void spread_places(const std::uint32_t* offsets, std::size_t bags, std::uint32_t start, std::uint32_t stride,
                   std::uint32_t* places) {
  if (offsets == nullptr) {
    for (std::size_t bag = 0; bag < bags; ++bag, start += stride) places[bag] = start;
    return;
  }
  // Writing past a short bag costs less than a mispredicted branch, and the next bag overwrites it.
  for (std::size_t bag = 0; bag < bags; ++bag, start += stride) {
    std::size_t next = offsets[bag] - offsets[0];
    const std::size_t end = offsets[bag + 1] - offsets[0];
    do {
      for (std::size_t lane = 0; lane < kVectorSlack; lane += kLanes) {
        hn::StoreU(splat_word(start), kWords, places + next + lane);
      }
      next += kVectorSlack;
    } while (next < end);
  }
}

}  // namespace holdall::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace holdall::detail {

HWY_EXPORT(narrow_offsets);
HWY_EXPORT(narrow_ids);
HWY_EXPORT(spread_places);

BagShape narrow_offsets(const IndexSpan& offsets, std::size_t first, std::size_t end, std::uint32_t* narrow) {
  return HWY_DYNAMIC_DISPATCH(narrow_offsets)(offsets, first, end, narrow);
}

std::int64_t narrow_ids(const IndexSpan& ids, std::size_t first, std::size_t end, std::size_t rows,
                        std::uint32_t* narrow) {
  return HWY_DYNAMIC_DISPATCH(narrow_ids)(ids, first, end, rows, narrow);
}

void spread_places(const std::uint32_t* offsets, std::size_t bags, std::uint32_t start, std::uint32_t stride,
                   std::uint32_t* places) {
  HWY_DYNAMIC_DISPATCH(spread_places)(offsets, bags, start, stride, places);
}

}  // namespace holdall::detail
#endif
