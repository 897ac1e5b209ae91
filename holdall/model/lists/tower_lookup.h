// Internal: the vectors of some items and users, from the operator.
#pragma once

#include "holdall/data/interactions/entity_features.h"
#include "holdall/model/inference/inference_model.h"

namespace holdall::detail {

/// Some of the entities that `features` describes.
struct Entities {
  /// Those without any feature get no vector.
  std::size_t vectors() const {
    return features == nullptr || features->features.empty() ? 0 : numbers.size();
  }

  const EntityFeatures* features = nullptr;
  std::span<const std::uint32_t> numbers;
  /// Empty, or for each whether it is to go by its side columns alone.
  std::span<const std::uint8_t> hides_id;
};

/// An entity's vector is the sum of its features' rows. With several ranks, its passes are collectives.
class TowerLookup {
 public:
  /// The tables' monitors do not see it, unless its `lookup` is told otherwise.
  explicit TowerLookup(const InferenceModel& model) : model_(model) { lookup.set_observed(false); }

  /// The items' vectors, and then the users'. They last until the next call.
  Matrix look_up(const Entities& items, const Entities& users = {});
  /// From the gradient of those vectors, that of the operator's output.
  std::span<const float> output_gradient(const Matrix& d_vectors);

  Lookup lookup;

 private:
  /// One feature's part of the operator's output.
  struct Part {
    std::size_t first_output = 0;
    std::size_t first_vector = 0;
    std::size_t count = 0;
  };

  void add_bags(const EntityFeatures::Bags& bags, const Entities& entities);
  /// Calls `body(output row, vector row, rows)` on all threads, for each vector in the order of the features.
  template <class Body>
  void for_each_run(const Body& body) const;

  const InferenceModel& model_;
  std::vector<std::int32_t> indices_;
  std::vector<std::int64_t> offsets_;
  std::vector<float> weights_;
  std::vector<std::int64_t> batch_sizes_;
  std::vector<Part> parts_;
  std::size_t vectors_ = 0;
  Scratch<float> output_;
  Scratch<float> sums_;
};

}  // namespace holdall::detail
