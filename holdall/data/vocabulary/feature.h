// Internal: the inputs of a model, which follow from its schema.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "holdall/data/schema.h"

namespace holdall::detail {

/// A number is the row of its bin and its quantile, a category one row, and a bag any number of rows, each
/// with a weight. Lists, vectors and libFM's fields are bags.
enum class FeatureType : std::uint8_t { number, category, bag };

/// One way in which the model gets a column.
struct Reading {
  FeatureType type = FeatureType::category;
  std::string table;
};

/// The column's own comes first. Then follow a time's `calendar_parts`, or whole numbers' other reading.
std::vector<Reading> readings_of(const Column& column, const Schema& schema);

struct Feature {
  FeatureType type = FeatureType::category;
  int table = 0;
  /// In the schema.
  std::size_t column = 0;
  /// Whether it is the column's own reading.
  bool is_main = true;
};

}  // namespace holdall::detail
