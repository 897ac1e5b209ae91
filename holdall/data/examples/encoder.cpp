#include "holdall/data/examples/encoder.h"

#include <algorithm>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/feature_reader.h"

namespace holdall::detail {

Encoder::Encoder(Schema its_schema, FieldMap its_fields)
    : schema(std::move(its_schema)), fields(std::move(its_fields)) {
  std::map<std::string, int> indices;
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    const std::size_t first = features.size();
    for (const Reading& reading : readings_of(column, schema)) {
      const auto [entry, is_new] = indices.emplace(reading.table, static_cast<int>(tables.size()));
      const TableKind kind = column.kind == ColumnKind::vector     ? TableKind::vector
                             : reading.type == FeatureType::number ? TableKind::bins
                                                                   : TableKind::ids;
      if (is_new)
        tables.push_back({reading.table, column.width, kind, column.length, schema.normalises_sparse_rows});
      if (tables[entry->second].kind != kind || tables[entry->second].length != column.length)
        fail("the columns of table {} are of different kinds", quote(reading.table));
      features.push_back({reading.type, entry->second, index, features.size() == first});
    }
  }
}

void Encoder::grow(Schema wider) {
  Encoder grown(std::move(wider), std::move(fields));
  grown.side_files = std::move(side_files);
  std::map<std::string, TableCoding*> by_name;
  for (TableCoding& table : grown.tables) by_name[table.name] = &table;
  for (TableCoding& table : tables) {
    TableCoding& target = *by_name.at(table.name);
    target = std::move(table);
  }
  *this = std::move(grown);
}

FeatureBlock Encoder::read(const BoundSource& source, const ColumnBlock& block, Depth depth) const {
  return read_features(*this, source, block, depth);
}

FeatureBlock Encoder::read_strictly(const BoundSource& source, const ColumnBlock& block, Depth depth) const {
  FeatureBlock result = read(source, block, depth);
  if (result.bad_rows.count != 0) throw ValueError(result.bad_rows.first_fault);
  return result;
}

ExampleWords Encoder::encode(FeatureBlock& block) const {
  const auto targets = [&](std::size_t index) {
    std::vector<double> values = block.labels_at(index);
    for (double& value : values) value = target(value, index);
    return values;
  };
  std::vector<std::uint32_t> bag_items(block.rows());
  for (const FeatureValues& values : block.features) {
    for (std::size_t row = 0; !values.starts.empty() && row < bag_items.size(); ++row)
      bag_items[row] += values.starts[values.codes[row] + 1] - values.starts[values.codes[row]];
  }

  ExampleWriter writer(features, targets(0), block.weights, bag_items, ExampleTail::of(schema));
  for (std::size_t index = 1; index < schema.label_count(); ++index) writer.set_labels(index, targets(index));
  writer.set_groups(block.groups);
  std::vector<NumberBins::Coded> numbers;
  std::vector<float> weights;
  for (std::size_t index = 0; index < features.size(); ++index) {
    const TableCoding& table = tables[features[index].table];
    FeatureValues& values = block.features[index];
    if (features[index].type == FeatureType::number) {
      numbers.resize(values.numbers.size());
      std::ranges::transform(values.numbers, numbers.begin(),
                             [&](double number) { return table.bins.code(number); });
      writer.add_number(values.codes, numbers);
      continue;
    }
    if (table.kind == TableKind::vector) {
      values.rows.assign(values.keys.begin(), values.keys.end());
    } else if (!table.shard) {
      values.rows = table.vocabulary.rows_of(values.keys);
    } else if (values.rows.size() != values.keys.size()) {
      fail<Error>("the vocabulary of {} is spread over ranks, so one cannot use it alone", quote(table.name));
    }
    if (features[index].type == FeatureType::category) {
      writer.add_category(values.codes, values.rows);
      continue;
    }
    weights.resize(values.weights.size());
    for (std::size_t item = 0; item < weights.size(); ++item)
      weights[item] = static_cast<float>(table.scaled(values.rows[item], values.weights[item]));
    writer.add_bag(values.codes, values.starts, values.rows, weights);
  }
  return std::move(writer.words);
}

std::size_t Encoder::feature_index_of(std::size_t column) const {
  return std::ranges::find(features, column, &Feature::column) - features.begin();
}

bool Encoder::has_shards() const {
  return std::ranges::any_of(tables, [](const TableCoding& table) { return table.shard.has_value(); });
}

std::size_t Encoder::count_of(FeatureType type) const {
  return std::ranges::count(features, type, &Feature::type);
}

}  // namespace holdall::detail
