#include "holdall/model/inference/distinct_batch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {

// Whether an id is new cannot be predicted, so no branch depends on it. Only a collision takes one.
std::size_t DistinctBatch::merge(const std::int32_t* ids, std::size_t feature, Scratch<Entry>& table) const {
  constexpr std::uint32_t kFree = UINT32_MAX;
  const std::size_t examples = examples_;
  const std::size_t size = std::bit_ceil(4 * examples + 2) / 2;
  const int shift = std::countl_zero(size) + 1;
  Entry* const entries = table.resize(size);
  std::memset(entries, 0xFF, size * sizeof(Entry));
  std::uint32_t* const slots = slots_.data() + feature * stride_;
  std::int32_t* const distinct = distinct_.data() + feature * stride_;
  std::uint32_t count = 0;
  for (std::size_t example = 0; example < examples; ++example) {
    const std::int32_t id = ids[example];
    std::size_t place = static_cast<std::uint32_t>(id) * kGoldenGamma >> shift;
    while (std::min<std::uint32_t>(entries[place].id ^ id, entries[place].slot ^ kFree) != 0)
      place = (place + 1) & (size - 1);
    const std::uint32_t slot = std::min(entries[place].slot, count);
    entries[place] = {id, slot};
    slots[example] = slot;
    count += slot == count ? 1 : 0;
  }
  for (std::size_t example = 0; example < examples; ++example) distinct[slots[example]] = ids[example];
  return count;
}

void DistinctBatch::take(const ExampleBatch& batch, std::span<const Feature> features, bool merges,
                         int threads) {
  constexpr std::size_t kLine = kCacheLine / sizeof(std::uint32_t);
  examples_ = batch.size();
  // With an odd number of lines, an example's slots fall in different sets of the cache.
  stride_ = round_up(examples_, 2 * kLine) + kLine;
  slots_.resize(features.size() * stride_);
  distinct_.resize(features.size() * stride_);
  sizes_.resize(features.size());
  if (std::ssize(tables_) < threads) tables_.resize(threads);
  const auto is_merged = [&](std::size_t feature) {
    return merges && examples_ > 1 && features[feature].type != FeatureType::bag;
  };
  parallel_for(std::ssize(features), threads, [&](std::size_t feature, int worker) {
    const std::int32_t* const ids = batch.indices.data() + batch.offsets[feature * examples_];
    if (!is_merged(feature)) std::iota(slots().of_field(feature), slots().of_field(feature) + examples_, 0);
    sizes_[feature] =
        static_cast<std::int32_t>(is_merged(feature) ? merge(ids, feature, tables_[worker]) : examples_);
  });

  indices_.clear();
  id_weights_.clear();
  first_ids_.assign(1, 0);
  offsets_.resize(std::reduce(sizes_.begin(), sizes_.end(), std::size_t{1}));
  auto offset = offsets_.begin();
  for (std::size_t feature = 0; feature < features.size(); offset += sizes_[feature++]) {
    const auto start = static_cast<std::int32_t>(indices_.size());
    if (is_merged(feature)) {
      const std::int32_t* const ids = distinct_.data() + feature * stride_;
      indices_.insert(indices_.end(), ids, ids + sizes_[feature]);
      if (!batch.id_weights.empty()) id_weights_.resize(indices_.size(), 1);
      std::iota(offset, offset + sizes_[feature], start);
    } else {
      const std::int32_t* const own = &batch.offsets[feature * examples_];
      indices_.insert(indices_.end(), batch.indices.begin() + *own, batch.indices.begin() + own[examples_]);
      if (!batch.id_weights.empty())
        id_weights_.insert(id_weights_.end(), batch.id_weights.begin() + *own,
                           batch.id_weights.begin() + own[examples_]);
      std::transform(own, own + examples_, offset, [&](std::int32_t its) { return its - *own + start; });
    }
    first_ids_.push_back(indices_.size());
  }
  *offset = static_cast<std::int32_t>(indices_.size());
}

std::span<const std::int32_t> DistinctBatch::ids_of(std::size_t feature) const {
  return std::span(indices_).subspan(first_ids_[feature], first_ids_[feature + 1] - first_ids_[feature]);
}

}  // namespace holdall::detail
