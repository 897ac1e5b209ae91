#include "holdall/data/interactions/entity_features.h"

#include "holdall/data/examples/feature_reader.h"

namespace holdall::detail {

EntityFeatures::EntityFeatures(const Encoder& encoder, std::size_t column,
                               std::span<const std::uint64_t> keys) {
  constexpr std::size_t kPiece = 4096;
  const Schema& schema = encoder.schema;
  for (std::size_t index = 0; index < encoder.features.size(); ++index) {
    const std::size_t its_column = encoder.features[index].column;
    const std::optional<std::size_t> join = schema.columns[its_column].join;
    if (join ? schema.joins[*join].key_column == column
             : its_column == column && column == schema.item_column)
      features.push_back({index, !join});
  }
  ExampleBatch batch;
  for (std::size_t first = 0; !features.empty() && first < keys.size(); first += kPiece) {
    FeatureBlock block =
        features_of_keys(encoder, column, keys.subspan(first, std::min(kPiece, keys.size() - first)));
    const ExampleWords words = encoder.encode(block);
    batch.assemble(list_examples(words), encoder.features);
    for (Bags& bags : features) {
      for (std::size_t bag = bags.feature * batch.size(); bag < (bags.feature + 1) * batch.size(); ++bag) {
        for (std::int32_t id = batch.offsets[bag]; id < batch.offsets[bag + 1]; ++id) {
          if (bags.is_id && batch.indices[id] == 0) continue;
          bags.rows.push_back(batch.indices[id]);
          bags.weights.push_back(batch.id_weights.empty() ? 1 : batch.id_weights[id]);
        }
        bags.offsets.push_back(bags.rows.size());
      }
    }
  }
}

}  // namespace holdall::detail
