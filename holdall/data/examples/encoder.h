// Internal: the one way from any input's rows to examples, by the schema, vocabularies and bins of the
// training data.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "holdall/data/examples/feature_block.h"
#include "holdall/data/examples/layout.h"
#include "holdall/data/examples/side_file.h"
#include "holdall/data/reading/stored_input.h"
#include "holdall/data/vocabulary/field_map.h"
#include "holdall/data/vocabulary/table_coding.h"

namespace holdall::detail {

/// How much of a block is read, beside its labels, weights and times.
enum class Depth : std::uint8_t { labels, features, id_texts };

struct Encoder {
  /// The tables have their names, and no values yet.
  explicit Encoder(Schema its_schema, FieldMap its_fields = {});

  /// For a schema with more features. The tables that it has keep their values.
  void grow(Schema wider);

  /// A row that cannot be read is marked as bad.
  FeatureBlock read(const BoundSource& source, const ColumnBlock& block, Depth depth) const;
  /// The same, but it throws ValueError for the first bad row.
  FeatureBlock read_strictly(const BoundSource& source, const ColumnBlock& block, Depth depth) const;
  /// An example for each row, bad ones too. It sets the features' `rows`, but for those whose vocabulary is
  /// in shards, which `scan_features` has set.
  ExampleWords encode(FeatureBlock& block) const;

  /// A classifier's label becomes 0 or 1.
  double target(double value, std::size_t index = 0) const {
    const Label& label = schema.label_at(index);
    if (label.task != Task::classification) return value;
    return value == label.positive ? 1 : 0;
  }

  /// These two are for a column that has a table of ids. The first is a place in `features`.
  std::size_t feature_index_of(std::size_t column) const;
  const Feature& feature_of(std::size_t column) const { return features[feature_index_of(column)]; }
  std::size_t count_of(FeatureType type) const;
  /// Whether any vocabulary is spread over ranks.
  bool has_shards() const;

  Schema schema;
  std::vector<Feature> features;
  std::vector<TableCoding> tables;
  /// For libFM.
  FieldMap fields;
  /// One for each of the schema's joins.
  std::vector<std::shared_ptr<const SideFile>> side_files;
};

}  // namespace holdall::detail
