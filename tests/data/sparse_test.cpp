// libFM, libSVM and libFFM files.
#include "holdall/base/random.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

TEST(Libfm, CellsAreFieldsOfOneTable) {
  const Parsed parsed = parse("# note\n-1 7:1 08:0.5 # more\n1\n1\t9:2\n");
  EXPECT_EQ(parsed.kinds(), "label:label f1:category f2:category");
  EXPECT_EQ(parsed.column(1).table, parsed.column(2).table);
  EXPECT_THAT(parsed.labels, ElementsAre(-1, 1, 1));
  EXPECT_EQ(parsed.rows.front(), "[7:1] [8:0.5]");
  EXPECT_EQ(parse("+1 qid:4 3:1 5:2 # libSVM\n").rows, parse("1 3:1 5:2\n").rows);
}

TEST(Libfm, ZerosAndTheOrderOfCellsMeanNothing) {
  detail::RandomStream random(2);
  std::string sorted;
  std::string shuffled;
  for (int row = 0; row < 300; ++row) {
    const std::array cells = {fmt::format("{}:1", random.below(10)),
                              fmt::format("{}:1", 10 + random.below(20)),
                              fmt::format("40:{}", random.below(5))};
    sorted += fmt::format("{} {} {} {}\n", row % 2, cells[0], cells[1], cells[2] == "40:0" ? "" : cells[2]);
    shuffled += fmt::format("{} {} 35:0 {} {}\n", row % 2, cells.at(row % 3), cells.at((row + 2) % 3),
                            cells.at((row + 1) % 3));
  }
  const Parsed parsed = parse(sorted);
  EXPECT_EQ(parsed.kinds(), "label:label f1:category f2:category x40:number");
  EXPECT_EQ(parse(shuffled).rows, parsed.rows);
  EXPECT_EQ(parse_as(parsed.encoder, shuffled).rows, parsed.rows);
  EXPECT_THAT(parse_as(parsed.encoder, "40:3 12:1\n0 3:1\n").rows, ElementsAre("[] [12:1] 3", "[3:1] [] 0"));
}

TEST(Libfm, FieldsAreFoundFromTheIdsThatShareALine) {
  // No range of ids is a field here: the id modulo 3 is.
  detail::RandomStream random(3);
  std::string text;
  for (int row = 0; row < 2000; ++row) {
    std::array ids = {3 * random.below(30), 3 * random.below(8) + 1, 3 * random.below(50) + 2};
    std::ranges::sort(ids);
    text += fmt::format("{} {}:1\n", row % 2, fmt::join(ids, ":1 "));
  }
  std::set<std::array<int, 3>> fields;
  for (std::string row : parse(text).rows) {
    std::ranges::replace_if(row, [](char byte) { return byte == '[' || byte == ':' || byte == ']'; }, ' ');
    std::istringstream numbers(row);
    std::array<int, 3> ids{};
    int value = 0;
    for (int& id : ids) numbers >> id >> value;
    fields.insert({ids[0] % 3, ids[1] % 3, ids[2] % 3});
  }
  EXPECT_THAT(fields, ElementsAre(std::array{0, 1, 2}));
}

TEST(Libfm, EveryFeatureOfADenseFileIsANumber) {
  std::string text;
  for (int row = 0; row < 20; ++row) {
    text += std::to_string(row % 2);
    for (int id = 1; id <= 300; ++id) text += fmt::format(" {}:{}", id, 100 + row);
    text += '\n';
  }
  EXPECT_EQ(parse(text).encoder.count_of(detail::FeatureType::number), 300);
}

TEST(Libffm, CellsGoToTheirFields) {
  const Parsed parsed = parse("1 2:8:2 0:3:1 2:7:0.5 1:5:0\n0 1:4:1\n");
  EXPECT_EQ(parsed.kinds(), "label:label f0:category f1:category f2:category");
  EXPECT_THAT(parsed.rows, ElementsAre("[3:1] [] [7:0.5 8:2]", "[] [4:1] []"));
  EXPECT_THAT(parse_error("1 0:3:1\n0 4:1\n"), HasSubstr("is not libFFM's field:id:value"));
}

}  // namespace
}  // namespace holdall::test
