// The ways that work on many cells at once must agree with those that take one at a time.
#include "holdall/data/source/column_block.h"

#include "holdall/base/byte_search.h"
#include "holdall/base/random.h"
#include "holdall/data/text/cell_columns.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using detail::Value;
using detail::ValueType;

TEST(ColumnBlock, ComesBackFromItsBytesWithCodesOfAnyWidth) {
  for (const std::int64_t distinct : {0, 1, 255, 256, 257, 65536, 65537}) {
    detail::ColumnBuilder numbers(64);
    detail::ColumnBuilder mixed;
    detail::ColumnBlock block;
    const std::string text(distinct % 1000 * 2, 'x');
    for (std::int64_t row = 0; row < (distinct == 0 ? 0 : distinct + 3); ++row) {
      numbers.add(Value::of(ValueType::int64, std::min(row, distinct - 1)));
      mixed.add(row == 1 ? Value::text(text) : Value{ValueType::absent});
      block.lines.push_back(distinct % 2 == 0 ? row + 5 : 2 * row);
    }
    block.columns = {numbers.finish(), {}, mixed.finish()};
    block.columns.front().declared = ColumnKind::category;
    const detail::ColumnBlock copy = detail::deserialise(detail::serialise(block));
    EXPECT_TRUE(copy.lines == block.lines);
    EXPECT_EQ(copy.columns[0].declared, ColumnKind::category);
    EXPECT_EQ(copy.columns[0].values(), distinct);
    for (std::int64_t row = 0; row < std::ssize(copy.lines); ++row) {
      ASSERT_EQ(copy.columns[0][row].as<std::int64_t>(), std::min(row, distinct - 1));
      ASSERT_EQ(copy.columns[2][row].type, row == 1 ? ValueType::text : ValueType::absent);
      ASSERT_EQ(copy.columns[2][row].bytes, row == 1 ? text : "");
    }
  }
}

TEST(CellColumns, GiveBackEveryCellAndListMostValuesOnce) {
  detail::RandomStream random(9);
  std::string text(4000, 'a');
  for (char& letter : text) letter = "ab\x01\xc3"[random.below(4)];
  constexpr std::size_t kRows = 5000;
  detail::CellColumns columns({1, 0, 1}, 0);
  std::vector<std::array<std::string_view, 3>> rows(kRows);
  for (std::size_t row = 0; row < kRows; ++row) {
    if (row % 100 == 0) {
      columns.add_empty();
      continue;
    }
    rows[row] = {std::string_view(text).substr(random.below(3000), random.below(20)), "unwanted",
                 std::string_view(text).substr(0, 4 * random.below(5))};
    columns.add(rows[row]);
  }
  const std::vector<detail::TypedColumn> read = columns.finish();
  for (std::size_t row = 0; row < kRows; ++row) {
    ASSERT_EQ(read[0][row].bytes, rows[row][0]);
    ASSERT_EQ(read[2][row].bytes, rows[row][2]);
  }
  EXPECT_EQ(read[1].values(), 0);
  EXPECT_EQ(read[2].values(), 5);
}

TEST(BytePlaces, AreFoundInTextsOfAnyLength) {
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
