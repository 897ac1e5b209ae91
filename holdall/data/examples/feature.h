// Internal: the inputs of a model, in the order in which rows and examples hold them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace holdall::detail {

enum class FeatureType : std::uint8_t { number, category, bag };

struct Feature {
  FeatureType type = FeatureType::category;
  int table = 0;
  /// In the schema. A time's number is followed by its calendar parts.
  std::size_t column = 0;
};

}  // namespace holdall::detail
