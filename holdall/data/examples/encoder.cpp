#include "holdall/data/examples/encoder.h"

#include <algorithm>
#include <map>

#include "holdall/base/parallel.h"
#include "holdall/data/values/dates.h"

namespace holdall::detail {

Encoder::Encoder(Schema its_schema) : schema(std::move(its_schema)) {
  std::map<std::string, int> indices;
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    if (!column.is_feature()) continue;
    const auto add = [&](const std::string& table_name, FeatureType type) {
      const auto [entry, is_new] = indices.emplace(table_name, static_cast<int>(tables.size()));
      if (is_new) {
        tables.push_back(
            {table_name, column.width, type == FeatureType::number, Vocabulary(), NumberBins(), {0}});
      }
      features.push_back({type, entry->second, index});
    };
    const FeatureType other = schema.is_bag(column) ? FeatureType::bag : FeatureType::category;
    add(column.table, column.kind == ColumnKind::number ? FeatureType::number : other);
    for (const CalendarPart part : calendar_parts(column.time_format))
      add(calendar_table(column.table, part), FeatureType::category);
  }
}

void Encoder::encode(RawRow row, std::vector<std::uint32_t>& words) const {
  const std::size_t start = words.size();
  // Returns the number of the features' words.
  const auto for_each_key = [&](const auto& visit) {
    const std::uint64_t* word = row.features();
    for (const Feature& feature : features) {
      if (feature.type == FeatureType::category) visit(tables[feature.table].vocabulary, *word);
      word += feature.type == FeatureType::bag ? 1 + 2 * *word : 1;
    }
    return word - row.features();
  };
  for_each_key([](const Vocabulary& its, std::uint64_t key) { its.prefetch_slot(key); });
  const auto length = for_each_key([](const Vocabulary& its, std::uint64_t key) { its.prefetch_key(key); });
  // No raw word makes more than two.
  words.resize(start + kExampleHeadWords + 2 * length);
  std::uint32_t* out = &words[start + 1];
  *out++ = float_word(target(row.label()));
  *out++ = float_word(row.weight());
  const std::uint64_t* next = row.features();
  for (const Feature& feature : features) {
    const TableCoding& table = tables[feature.table];
    const std::uint64_t word = *next++;
    if (feature.type == FeatureType::category) {
      *out++ = table.vocabulary.row(word);
    } else if (feature.type == FeatureType::number) {
      const NumberBins::Coded coded = table.bins.code(std::bit_cast<double>(word));
      *out++ = coded.row;
      *out++ = float_word(coded.rank);
    } else {
      *out++ = static_cast<std::uint32_t>(word);
      for (std::uint64_t item = 0; item < word; ++item, next += 2) {
        const std::uint32_t id = table.vocabulary.row(next[0]);
        *out++ = id;
        *out++ = float_word(table.scaled(id, std::bit_cast<double>(next[1])));
      }
    }
  }
  words.resize(out - words.data());
  words[start] = static_cast<std::uint32_t>(words.size() - start);
}

std::vector<std::vector<std::uint32_t>> Encoder::encode(std::span<const RawBlock> blocks) const {
  std::vector<std::vector<std::uint32_t>> encoded(blocks.size());
  parallel_for(std::ssize(blocks), [&](std::int64_t index) {
    std::vector<std::uint32_t> words;
    for_each_row(blocks[index].words, [&](RawRow row) { encode(row, words); });
    encoded[index] = std::move(words);
  });
  return encoded;
}

std::size_t Encoder::count_of(FeatureType type) const {
  return std::ranges::count(features, type, &Feature::type);
}

}  // namespace holdall::detail
