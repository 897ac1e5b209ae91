#include "holdall/model/inference/distinct_batch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <ranges>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/read_then_write.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {

// With open addressing, and at most half full.
class DistinctBatch::HashTable {
 public:
  static constexpr std::uint32_t kFree = UINT32_MAX;

  HashTable(Scratch<Entry>& memory, std::size_t examples)
      : size_(std::bit_ceil(2 * examples + 2)),
        shift_(std::countl_zero(size_) + 1),
        entries_(memory.resize(size_)) {
    std::memset(entries_, 0xFF, size_ * sizeof(Entry));
  }

  Entry* first(std::uint32_t key) const { return entries_ + (key * kGoldenGamma >> shift_); }
  Entry* next(Entry* entry) const { return entry + 1 == entries_ + size_ ? entries_ : entry + 1; }

 private:
  std::size_t size_;
  int shift_;
  Entry* entries_;
};

// Whether an id is new cannot be predicted, so no branch depends on it. Only a collision takes one.
std::size_t DistinctBatch::merge_ids(const ExampleBatch& batch, std::size_t feature,
                                     Scratch<Entry>& memory) const {
  const std::span ids(batch.indices.data() + batch.offsets[feature * examples_], examples_);
  std::uint32_t* const own = slots().of_field(feature);
  std::uint32_t* const owners = owners_.data() + feature * stride_;
  // This also fetches their lines from another core at once, where the loop below would wait for each.
  std::fill_n(own, ids.size(), 0);
  // As in a request that ranks items for one user.
  if (!ids.empty() && std::equal(ids.begin() + 1, ids.end(), ids.begin())) {
    *owners = static_cast<std::uint32_t>(ids.size() - 1);
    return 1;
  }
  const HashTable table(memory, examples_);
  std::uint32_t count = 0;
  read_then_write(
      ids.size(), [&](std::size_t example) { return static_cast<std::uint32_t>(ids[example]); },
      [&](std::size_t example, std::uint32_t id) {
        Entry* entry = table.first(id);
        while (std::min(entry->key ^ id, entry->slot ^ HashTable::kFree) != 0) entry = table.next(entry);
        const std::uint32_t slot = std::min(entry->slot, count);
        *entry = {id, slot};
        own[example] = slot;
        count += slot == count ? 1 : 0;
      });
  read_then_write(
      ids.size(), [&](std::size_t example) { return own[example]; },
      [&](std::size_t example, std::uint32_t slot) { owners[slot] = example; });
  return count;
}

std::size_t DistinctBatch::merge_lists(const ExampleBatch& batch, std::size_t feature,
                                       Scratch<Entry>& memory) const {
  const HashTable table(memory, examples_);
  const std::int32_t* const offsets = &batch.offsets[feature * examples_];
  const auto item = [&](std::int32_t at) {
    return std::uint64_t{std::bit_cast<std::uint32_t>(batch.id_weights[at])} << 32 |
           static_cast<std::uint32_t>(batch.indices[at]);
  };
  const auto items_of = [&](std::size_t example) {
    return std::views::iota(offsets[example], offsets[example + 1]);
  };
  std::uint32_t* const own = slots().of_field(feature);
  std::uint32_t* const owners = owners_.data() + feature * stride_;
  std::uint32_t count = 0;
  for (std::size_t example = 0; example < examples_; ++example) {
    std::uint64_t hash = 0;
    for (const std::int32_t at : items_of(example)) hash = (std::rotl(hash, 29) + item(at)) * kGoldenGamma;
    const auto key = static_cast<std::uint32_t>(hash >> 32);
    Entry* entry = table.first(key);
    while (entry->slot != HashTable::kFree &&
           (entry->key != key ||
            !std::ranges::equal(items_of(example), items_of(owners[entry->slot]), {}, item, item)))
      entry = table.next(entry);
    if (entry->slot == HashTable::kFree) {
      owners[count] = example;
      *entry = {key, count++};
    }
    own[example] = entry->slot;
  }
  return count;
}

void DistinctBatch::append_bags(const ExampleBatch& batch, std::size_t feature, bool has_single_ids) {
  const std::span<const std::uint32_t> owners(owners_.data() + feature * stride_, sizes_[feature]);
  const std::int32_t* const offsets = &batch.offsets[feature * examples_];
  first_bags_.push_back(offsets_.size() - 1);
  if (has_single_ids) {
    const std::size_t start = indices_.size();
    indices_.resize(start + owners.size());
    std::ranges::transform(
        owners, indices_.data() + start,
        [ids = batch.indices.data() + *offsets](std::uint32_t owner) { return ids[owner]; });
    if (!batch.id_weights.empty()) id_weights_.resize(indices_.size(), 1);
    offsets_.resize(offsets_.size() + owners.size());
    std::iota(offsets_.end() - std::ssize(owners), offsets_.end(), static_cast<std::int32_t>(start + 1));
    return;
  }
  for (const std::uint32_t owner : owners) {
    for (std::int32_t at = offsets[owner]; at < offsets[owner + 1]; ++at) {
      indices_.push_back(batch.indices[at]);
      id_weights_.push_back(batch.id_weights[at]);
    }
    offsets_.push_back(static_cast<std::int32_t>(indices_.size()));
  }
}

void DistinctBatch::take(const ExampleBatch& batch, std::span<const Feature> features, bool merges,
                         int threads) {
  constexpr std::size_t kLine = kCacheLine / sizeof(std::uint32_t);
  examples_ = batch.size();
  // With an odd number of lines, an example's slots fall in different sets of the cache.
  stride_ = round_up(examples_, 2 * kLine) + kLine;
  slots_.resize(features.size() * stride_);
  owners_.resize(features.size() * stride_);
  sizes_.assign(features.size(), static_cast<std::int32_t>(examples_));
  if (std::ssize(tables_) < threads) tables_.resize(threads);
  parallel_for(std::ssize(features), threads, [&](std::size_t feature, int worker) {
    if (!merges) {
      for (std::uint32_t* all : {slots_.data(), owners_.data()})
        std::iota(all + feature * stride_, all + feature * stride_ + examples_, 0);
      return;
    }
    sizes_[feature] = static_cast<std::int32_t>(features[feature].type == FeatureType::bag
                                                    ? merge_lists(batch, feature, tables_[worker])
                                                    : merge_ids(batch, feature, tables_[worker]));
  });
  indices_.clear();
  id_weights_.clear();
  first_bags_.clear();
  offsets_.assign(1, 0);
  for (std::size_t feature = 0; feature < features.size(); ++feature)
    append_bags(batch, feature, features[feature].type != FeatureType::bag);
}

std::span<const std::int32_t> DistinctBatch::offsets_of(std::size_t feature) const {
  return std::span(offsets_).subspan(first_bags_[feature], sizes_[feature] + 1);
}

}  // namespace holdall::detail
