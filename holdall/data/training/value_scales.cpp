#include "holdall/data/training/value_scales.h"

#include <algorithm>
#include <cmath>

namespace holdall::detail {
namespace {

// Of an id's values other than 1. Logarithms are summed in fixed point, so that no order changes a bit.
struct ValueSizes {
  static constexpr double kUnit = 1 << 20;

  void operator+=(const ValueSizes& other) {
    logarithms += other.logarithms;
    largest = std::max(largest, other.largest);
  }

  std::int64_t logarithms = 0;
  float largest = 1;
};

struct Sized {
  int table;
  std::uint32_t row;
  ValueSizes sizes;
};

}  // namespace

void fit_value_divisors(const StoredInput& input, const Holdout& holdout, bool has_factors,
                        Encoder& encoder) {
  Lists<ValueSizes> sizes;
  for (const TableCoding& table : encoder.tables)
    sizes.emplace_back(table.kind == TableKind::ids ? table.rows() : 0);
  const auto visit = [&](std::vector<Sized>& found, const ColumnBlock& block, const StoredBlock& stored) {
    const FeatureBlock features = encoder.read_strictly(input.sources[stored.source], block, Depth::features);
    const std::vector<std::uint32_t> trained = holdout.split(features, stored.first_row).trained.uses;
    for (std::size_t index = 0; index < features.features.size(); ++index) {
      const FeatureValues& values = features.features[index];
      const int table = encoder.features[index].table;
      const std::vector<std::int64_t> uses = values.uses(trained);
      for (std::size_t item = 0; item < values.keys.size(); ++item) {
        const double size = std::abs(values.weights[item]);
        if (size == 1 || size == 0 || uses[item] == 0) continue;
        found.push_back({table,
                         encoder.tables[table].vocabulary.row(values.keys[item]),
                         {std::llround(std::log2(size) * ValueSizes::kUnit), static_cast<float>(size)}});
      }
    }
  };
  const auto gather = [&](const Lists<Sized>& results) {
    for (const std::vector<Sized>& found : results) {
      for (const Sized& its : found) sizes[its.table][its.row] += its.sizes;
    }
  };
  if (has_factors) input.blocks.scan("scaling values", std::vector<Sized>(), visit, gather);

  for (std::size_t index = 0; index < sizes.size(); ++index) {
    TableCoding& table = encoder.tables[index];
    input.blocks.ranks.merge_each("share_scales()", sizes[index]);
    const auto fit = [&](std::size_t row) {
      const double mean = static_cast<double>(sizes[index][row].logarithms) / ValueSizes::kUnit /
                          static_cast<double>(std::max<std::int64_t>(table.row_counts[row], 1));
      table.value_divisors[row] = table.damps_outliers ? static_cast<float>(std::exp2(std::max(mean, 0.0)))
                                                       : sizes[index][row].largest;
    };
    const std::size_t trained = table.value_divisors.size();
    table.value_divisors.resize(sizes[index].size());
    for (std::size_t row = trained; row < sizes[index].size(); ++row) fit(row);
    std::ranges::for_each(table.reused_rows, fit);
  }
}

}  // namespace holdall::detail
