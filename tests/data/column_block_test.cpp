// The ways that work on many cells at once must agree with those that take one at a time.
#include "holdall/data/source/column_block.h"

#include <fmt/core.h>

#include "holdall/base/random.h"
#include "holdall/data/block_encoder.h"
#include "holdall/data/record_features.h"
#include "holdall/data/text/byte_search.h"
#include "holdall/data/training/prepare.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using detail::FeatureType;

std::string mixed_rows(int rows) {
  detail::RandomStream random(9);
  std::string text = "label,user,tags,price,day,item,words\n";
  const auto some_items = [&] {
    std::string items;
    for (auto left = random.below(4); left > 0; --left) items += fmt::format("t{}|", random.below(40));
    return items;
  };
  for (int row = 0; row < rows; ++row) {
    text += fmt::format("{},u{},{},{},2024-05-1{},i{},{}\n", 1 + random.below(2), random.below(900),
                        some_items(), row % 7 == 0 ? "" : fmt::format("{:.2f}", 50 * random.uniform()),
                        random.below(9), random.below(5), some_items());
  }
  return text;
}

detail::TrainingData prepare_all(std::string_view text) {
  const TempDir dir;
  return detail::prepare_training({dir.write("in.csv", text)}, {{}, {.min_count = 2}, {}, 0, false, {}});
}

TEST(CodedBlock, GivesBackEveryCellWithCodesOfAnyWidth) {
  const std::vector<detail::Feature> features = {{FeatureType::bag}, {FeatureType::category}};
  for (const std::uint64_t distinct : {1, 256, 257, 65536, 65537}) {
    std::vector<std::uint64_t> raw;
    std::vector<std::uint64_t> keys;
    for (std::uint64_t row = 0; row < distinct + 3; ++row) {
      // Zero is a key like any other.
      keys.push_back(std::min(row, distinct - 1));
      raw.insert(raw.end(), {6, 0, 0, 0, 0, keys.back()});
    }
    const std::vector<std::uint64_t> words = detail::code_rows(raw, features);
    const detail::CodedBlock block(words, features);
    EXPECT_EQ(block.features.front().cells.size(), 0);
    EXPECT_EQ(block.features.back().cells.values().size(), distinct);
    EXPECT_TRUE(block.features.back().cells.words() == keys) << distinct;
  }
  const std::vector<std::uint64_t> none = detail::code_rows({}, features);
  EXPECT_EQ(detail::CodedBlock(none, features).rows(), 0);
}

TEST(CodedBlock, IsEncodedAsItsRowsAre) {
  std::string libfm;
  for (int row = 0; row < 300; ++row) libfm += fmt::format("{} {}:{} 7:0.5\n", row % 2, row % 11, row);
  for (const std::string& text : {mixed_rows(3000), libfm}) {
    const detail::Encoder encoder = prepare_all(text).encoder;
    const std::vector<std::uint64_t> raw = parse(text).words;
    std::vector<std::uint32_t> expected;
    detail::for_each_row(raw, [&](detail::RawRow row) { encoder.encode(row, expected); });
    const std::vector<std::uint64_t> words = detail::code_rows(raw, encoder.features);
    EXPECT_GE(encoder.count_of(FeatureType::bag), 2);
    EXPECT_TRUE(detail::encode_block(encoder, {words, encoder.features}) == expected);
  }
}

TEST(ExampleBatch, HoldsWhatItsExamplesWouldOneByOne) {
  const detail::TrainingData data = prepare_all(mixed_rows(200));
  const std::vector<detail::Feature>& features = data.encoder.features;
  detail::ExampleStream stream(data.train);
  const auto examples = stream.next(77);
  detail::ExampleBatch batch;
  batch.assemble(examples, features);
  const auto bag = [](const detail::ExampleBatch& its, std::size_t index) {
    std::vector<std::pair<int, float>> items;
    for (int id = its.offsets[index]; id < its.offsets[index + 1]; ++id)
      items.emplace_back(its.indices[id], its.id_weights[id]);
    return items;
  };
  for (std::size_t row = 0; row < examples.size(); ++row) {
    detail::ExampleBatch alone;
    alone.assemble(examples.subspan(row, 1), features);
    for (std::size_t feature = 0; feature < features.size(); ++feature)
      ASSERT_EQ(bag(batch, feature * examples.size() + row), bag(alone, feature));
    ASSERT_THAT(alone.ranks, ElementsAre(batch.ranks[2 * row], batch.ranks[2 * row + 1]));
    ASSERT_THAT(alone.labels, ElementsAre(batch.labels[row]));
  }
}

TEST(RecordFeatures, ReadANumberAsASingleCellIsRead) {
  const Schema schema{.columns = {{"x", ColumnKind::number, "x"}}};
  const detail::Binding binding{.column_cells = {0}};
  detail::RandomStream random(5);
  // The neighbours of the digits, and a byte to which adding carries.
  constexpr std::string_view kLetters = "001234567899/:.-\xff";
  std::string text;
  while (text.size() < 2000) text += kLetters[random.below(random.below(4) == 0 ? kLetters.size() : 12)];
  const detail::RecordFeatures features(schema, binding, text);
  detail::IdLog log;
  for (std::size_t start = 0; start <= text.size(); ++start) {
    for (std::size_t size = 0; size <= 10; ++size) {
      const std::string_view cell = std::string_view(text).substr(start, size);
      std::vector<std::uint64_t> expected;
      std::vector<std::uint64_t> words;
      const bool suits = detail::push_feature(schema.columns[0], cell, {}, expected, log);
      ASSERT_EQ(features.push({&cell, 1}, words, log).has_value(), !suits) << cell;
      ASSERT_TRUE(!suits || words == expected) << cell;
    }
  }
}

TEST(LetterPlaces, AreFoundInTextsOfAnyLength) {
  detail::RandomStream random(6);
  std::string text(600, ',');
  EXPECT_EQ(detail::count_of(',', text), 600);
  for (char& letter : text) letter = ",-\xac"[random.below(3)];
  EXPECT_EQ(detail::count_of(',', text), std::ranges::count(text, ','));
  std::uint64_t expected = 0;
  for (std::size_t size = 1; size <= 64; ++size) {
    expected |= std::uint64_t{text[size - 1] == ','} << (size - 1);
    EXPECT_EQ(detail::places_of(',', std::string_view(text).substr(0, size)), expected);
  }
}

}  // namespace
}  // namespace holdall::test
