#include "holdall/model/lists/tower_lookup.h"

#include <algorithm>

#include "holdall/base/parallel.h"

namespace holdall::detail {

void TowerLookup::add_bags(const EntityFeatures::Bags& bags, const Entities& entities) {
  for (std::size_t place = 0; place < entities.numbers.size(); ++place) {
    const std::uint32_t entity = entities.numbers[place];
    const bool is_hidden = bags.is_id && !entities.hides_id.empty() && entities.hides_id[place] != 0;
    for (std::size_t at = bags.offsets[entity]; !is_hidden && at < bags.offsets[entity + 1]; ++at) {
      indices_.push_back(bags.rows[at]);
      weights_.push_back(bags.weights[at]);
    }
    offsets_.push_back(std::ssize(indices_));
  }
}

template <class Body>
void TowerLookup::for_each_run(const Body& body) const {
  parallel_ranges(static_cast<std::int64_t>(vectors_), 128, [&](std::size_t begin, std::size_t end) {
    for (const Part& part : parts_) {
      const std::size_t first = std::max(begin, part.first_vector);
      const std::size_t last = std::min(end, part.first_vector + part.count);
      if (first < last) body(part.first_output + first - part.first_vector, first, last - first);
    }
  });
}

Matrix TowerLookup::look_up(const Entities& items, const Entities& users) {
  const std::size_t dim = model_.options.dim;
  indices_.clear();
  weights_.clear();
  parts_.clear();
  offsets_.assign(1, 0);
  batch_sizes_.assign(model_.encoder.features.size(), 0);
  vectors_ = items.vectors() + users.vectors();
  for (std::size_t feature = 0; feature < batch_sizes_.size(); ++feature) {
    for (const Entities* entities : {&items, &users}) {
      if (entities->vectors() == 0) continue;
      const auto bags =
          std::ranges::find(entities->features->features, feature, &EntityFeatures::Bags::feature);
      if (bags == entities->features->features.end()) continue;
      parts_.push_back({offsets_.size() - 1, entities == &items ? 0 : items.vectors(), entities->vectors()});
      batch_sizes_[feature] = std::ssize(entities->numbers);
      add_bags(*bags, *entities);
    }
  }
  output_.resize((offsets_.size() - 1) * dim);
  if (std::ranges::count(weights_, 1.0F) == std::ssize(weights_)) weights_.clear();
  model_.tables.forward({indices_, offsets_, weights_, batch_sizes_}, output_.span(), lookup);
  if (parts_.size() <= 1) return {output_.data(), vectors_, dim, dim};

  std::fill_n(sums_.resize(vectors_ * dim), vectors_ * dim, 0.0F);
  for_each_run([&](std::size_t output, std::size_t vector, std::size_t rows) {
    copy({&output_[output * dim], rows, dim, dim}, {&sums_[vector * dim], rows, dim, dim}, Write::add);
  });
  return {sums_.data(), vectors_, dim, dim};
}

std::span<const float> TowerLookup::output_gradient(const Matrix& d_vectors) {
  const std::size_t dim = d_vectors.columns;
  if (parts_.size() <= 1) return {d_vectors.data, vectors_ * dim};
  for_each_run([&](std::size_t output, std::size_t vector, std::size_t rows) {
    std::copy_n(d_vectors[vector], rows * dim, &output_[output * dim]);
  });
  return output_.span();
}

}  // namespace holdall::detail
