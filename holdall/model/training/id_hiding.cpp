#include "holdall/model/training/id_hiding.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/random.h"

namespace holdall::detail {

IdHiding::IdHiding(const Encoder& encoder, std::span<const Table> tables, float share) : share_(share) {
  for (std::size_t index = 0; share != 0 && index < encoder.features.size(); ++index) {
    const Feature& feature = encoder.features[index];
    if (hides_ids_of(encoder.tables[feature.table].kind, tables[feature.table].rows))
      (feature.type == FeatureType::bag ? bags_ : categories_).push_back(index);
  }
}

void IdHiding::hide_in(ExampleBatch& batch, std::uint64_t key) const {
  const std::size_t size = batch.size();
  // By place in the whole batch. Those of other ranks get `size`.
  std::vector<std::size_t> rows(size == batch.whole_size ? 0 : batch.whole_size, size);
  for (std::size_t row = 0; !rows.empty() && row < size; ++row) rows[batch.positions[row]] = row;
  // The gaps between hidden ids are geometric, so only those cost any time.
  const double gap_unit = 1 / std::log1p(-static_cast<double>(share_));
  for (const std::size_t feature : categories_) {
    RandomStream random(add_coordinate(key, feature));
    const auto gap = [&] { return std::floor(std::log1p(-random.uniform()) * gap_unit); };
    for (double next = gap(); next < static_cast<double>(batch.whole_size); next += 1 + gap()) {
      const auto position = static_cast<std::uint32_t>(next);
      const std::size_t row = rows.empty() ? position : rows[position];
      if (row < size) batch.indices[batch.offsets[feature * size + row]] = 0;
    }
  }
  const auto threshold = static_cast<std::uint32_t>(share_ * 0x1p32);
  for (const std::size_t feature : bags_) {
    const std::uint64_t feature_key = add_coordinate(key, feature);
    for (std::size_t row = 0; row < size; ++row) {
      // Steps of the golden ratio spread a bag's hidden items evenly, from a random start.
      auto noise = static_cast<std::uint32_t>(add_coordinate(feature_key, batch.positions[row]));
      const std::int32_t end = batch.offsets[feature * size + row + 1];
      for (std::int32_t id = batch.offsets[feature * size + row]; id < end; ++id, noise += kGoldenGamma >> 32)
        batch.indices[id] = noise < threshold ? 0 : batch.indices[id];
    }
  }
}

}  // namespace holdall::detail
