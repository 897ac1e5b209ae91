#include "holdall/model/inference/distinct_batch.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

#include "holdall/base/parallel.h"
#include "holdall/base/random.h"
#include "holdall/base/read_then_write.h"
#include "holdall/base/round_up.h"

namespace holdall::detail {

// Finds the first example that has the same bag. Its hash table holds only examples, and needs no clearing:
// each place is written, with the first example that falls there, before any is read. Other bags with that
// place hang on a chain from that example.
class DistinctBatch::FirstUses {
 public:
  FirstUses(Scratch<std::uint32_t>& memory, const std::uint32_t* hashes, std::size_t examples)
      : hashes_(hashes),
        mask_(std::bit_ceil(4 * examples) - 1),
        firsts_(memory.resize(mask_ + 1 + examples)),
        chain_(firsts_ + mask_ + 1) {
    std::fill_n(chain_, examples, 0);
    read_then_write(
        examples, [=, this](std::size_t i) { return place_of(examples - 1 - i); },
        [=](std::size_t i, std::uint32_t* place) { *place = examples - 1 - i; });
  }

  // The examples must be asked for in order.
  template <class AreSame>
  std::uint32_t of(std::uint32_t example, const AreSame& are_same) const {
    std::uint32_t first = *place_of(example);
    while (!are_same(first, example)) [[unlikely]] {
      if (chain_[first] == 0) chain_[first] = example;
      first = chain_[first];
    }
    return first;
  }

 private:
  std::uint32_t* place_of(std::size_t example) const { return firsts_ + (hashes_[example] & mask_); }

  const std::uint32_t* hashes_;
  std::size_t mask_;
  std::uint32_t* firsts_;
  std::uint32_t* chain_;
};

// Whether a bag is new cannot be predicted, so no branch depends on it.
template <class AreSame>
std::size_t DistinctBatch::merge(std::size_t feature, const FirstUses uses, const AreSame are_same) const {
  std::uint32_t* const own = slots().of_field(feature);
  std::uint32_t* const owners = owners_.data() + feature * stride_;
  // This fetches their lines from another core at once, where the loop below would wait for each.
  std::fill_n(own, examples_, 0);
  std::uint32_t count = 0;
  read_then_write(
      examples_, [&](std::uint32_t example) { return uses.of(example, are_same); },
      [&](std::uint32_t example, std::uint32_t first) {
        own[example] = count;
        own[example] = own[first];
        owners[count] = example;
        count += first == example ? 1 : 0;
      });
  return count;
}

// An id is its own hash. The commonest ids have the lowest rows, so those never share a place.
std::size_t DistinctBatch::merge_ids(const ExampleBatch& batch, std::size_t feature, Worker& worker) const {
  const auto* const ids =
      reinterpret_cast<const std::uint32_t*>(batch.indices.data()) + batch.offsets[feature * examples_];
  // As in a request that ranks items for one user.
  if (examples_ != 0 && std::equal(ids + 1, ids + examples_, ids)) {
    std::fill_n(slots().of_field(feature), examples_, 0);
    owners_[feature * stride_] = 0;
    return 1;
  }
  return merge(feature, FirstUses(worker.table, ids, examples_),
               [ids](std::uint32_t one, std::uint32_t other) { return ids[one] == ids[other]; });
}

std::size_t DistinctBatch::merge_lists(const ExampleBatch& batch, std::size_t feature, Worker& worker) const {
  const std::int32_t* const offsets = &batch.offsets[feature * examples_];
  const auto item = [&](std::int32_t at) {
    return std::uint64_t{std::bit_cast<std::uint32_t>(batch.id_weights[at])} << 32 |
           static_cast<std::uint32_t>(batch.indices[at]);
  };
  const auto items_of = [&](std::size_t example) {
    return std::views::iota(offsets[example], offsets[example + 1]);
  };
  std::uint32_t* const hashes = worker.hashes.resize(examples_);
  for (std::size_t example = 0; example < examples_; ++example) {
    std::uint64_t hash = 0;
    for (const std::int32_t at : items_of(example)) hash = (std::rotl(hash, 29) + item(at)) * kGoldenGamma;
    hashes[example] = static_cast<std::uint32_t>(mix64(hash));
  }
  return merge(feature, FirstUses(worker.table, hashes, examples_),
               [&](std::uint32_t one, std::uint32_t other) {
                 return one == other || (hashes[one] == hashes[other] &&
                                         std::ranges::equal(items_of(one), items_of(other), {}, item, item));
               });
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
  if (std::ssize(workers_) < threads) workers_.resize(threads);
  parallel_for(std::ssize(features), threads, [&](std::size_t feature, int worker) {
    if (!merges) {
      for (std::uint32_t* all : {slots_.data(), owners_.data()})
        std::iota(all + feature * stride_, all + feature * stride_ + examples_, 0);
      return;
    }
    sizes_[feature] = static_cast<std::int32_t>(features[feature].type == FeatureType::bag
                                                    ? merge_lists(batch, feature, workers_[worker])
                                                    : merge_ids(batch, feature, workers_[worker]));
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
