#include "holdall/model/network/growth.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace holdall::detail {
namespace {

// Where each position along an axis of the earlier network has gone.
std::vector<std::size_t> places_along(Extent extent, const InteractionShape& from,
                                      const FeaturePlaces& places, const InteractionShape& to) {
  if (extent.kind == ExtentKind::numbers) return places.numbers;
  std::vector<std::size_t> result(extent.size);
  std::iota(result.begin(), result.end(), 0);
  if (extent.kind == ExtentKind::inputs) {
    for (std::size_t input = 0; input < from.fields * from.dim; ++input)
      result[input] = places.fields[input / from.dim] * to.dim + input % from.dim;
    for (std::size_t number = 0; number < from.numbers; ++number)
      result[from.fields * from.dim + number] = to.fields * to.dim + places.numbers[number];
  }
  if (extent.kind == ExtentKind::pairs) {
    const auto vector_at = [&](std::size_t index) {
      return index < from.fields ? places.fields[index] : to.fields;
    };
    for (std::size_t i = 0; i < from.vectors(); ++i) {
      for (std::size_t j = 0; j <= i; ++j)
        result[from.place_of_pair(i, j)] =
            to.place_of_pair(std::max(vector_at(i), vector_at(j)), std::min(vector_at(i), vector_at(j)));
    }
  }
  return result;
}

}  // namespace

void carry_over(const Network& earlier, std::span<const float> earlier_values, const FeaturePlaces& places,
                const Network& later, std::span<float> later_values) {
  std::map<std::string, std::string> new_names;
  for (std::size_t field = 0; field < places.fields.size(); ++field)
    new_names[projection_name(field)] = projection_name(places.fields[field]);
  std::map<std::string, const ParameterBlock*> targets;
  for (const ParameterBlock& block : later.layout().blocks) targets[block.name] = &block;

  for (const ParameterBlock& block : earlier.layout().blocks) {
    const std::string layer = block.name.substr(0, block.name.rfind('.'));
    const std::string name =
        new_names.contains(layer) ? new_names[layer] + block.name.substr(layer.size()) : block.name;
    const Matrix target = targets.at(name)->in(later_values.data());
    const auto rows = places_along({block.rows, block.row_kind}, earlier.shape(), places, later.shape());
    const auto columns =
        places_along({block.columns, block.column_kind}, earlier.shape(), places, later.shape());
    fill(target, 0);
    const float* next = &earlier_values[block.offset];
    for (const std::size_t row : rows) {
      for (const std::size_t column : columns) target[row][column] = *next++;
    }
  }
}

}  // namespace holdall::detail
