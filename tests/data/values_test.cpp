// The same value means the same, however it is written.
#include "holdall/base/random.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/numbers.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using Cells = std::vector<std::string>;
using ::testing::Each;
using ::testing::IsEmpty;

Cells values_in(std::string_view name, const Cells& cells, const ReadSettings& settings = {}) {
  return parse(column_file(name, cells), settings).rows;
}

Cells prices(const Cells& cells, const ReadSettings& settings = {}) {
  return values_in("price", cells, settings);
}

// As a model reads them that knows the ids of `training`.
Parsed later(std::string_view name, const Cells& training, const Cells& cells) {
  Parsed parsed = parse(column_file(name, training));
  std::set<std::uint64_t> keys;
  for (std::string row : parsed.rows) {
    std::ranges::replace_if(row, [](char byte) { return byte == '[' || byte == ']'; }, ' ');
    std::istringstream words(row);
    for (std::string word; words >> word;) keys.insert(detail::key_of(word));
  }
  parsed.encoder.tables.front().vocabulary = detail::Vocabulary({keys.begin(), keys.end()});
  return parse_as(parsed.encoder, column_file(name, cells));
}

std::optional<double> seconds_of(std::string_view date) {
  const std::optional<detail::Date> read = detail::to_date(date, {});
  return read ? std::optional(read->seconds) : std::nullopt;
}

TEST(Numbers, OneClearCellSettlesTheOthers) {
  EXPECT_THAT(prices({"4,5", "1.234", "-1.234,5", "1,234", "2,5e3"}),
              ElementsAre("4.5", "1234", "-1234.5", "1.234", "2500"));
  EXPECT_THAT(prices({"4.5", "1.234", "-1,234.5", "1,234"}), ElementsAre("4.5", "1.234", "-1234.5", "1234"));
  EXPECT_THAT(prices({"12 345", "1\u00a0234\u00a0567", "1'000"}), ElementsAre("12345", "1234567", "1000"));
  EXPECT_THAT(prices({"0,125", "7"}), ElementsAre("0.125", "7"));
}

TEST(Numbers, TheClearCellMayComeLast) {
  Cells cells(200'000, "1,234");
  cells.emplace_back("2,5");
  EXPECT_EQ(prices(cells).front(), "1.234");
  cells.back() = "2.5";
  EXPECT_EQ(prices(cells).front(), "1234");
}

TEST(Numbers, ADoubtNamesItsOption) {
  EXPECT_THAT(error_of([] { prices({"7", "1,234"}); }),
              AllOf(HasSubstr("in.txt:3"), HasSubstr("set read.decimal")));
  EXPECT_THAT(error_of([] { prices({"1.5", "2,5"}); }), HasSubstr("set read.decimal"));
  const ReadSettings comma{.read = {.decimal = DecimalMark::comma}};
  EXPECT_THAT(prices({"7", "1,234"}, comma), ElementsAre("7", "1.234"));
  EXPECT_THAT(error_of([&] { prices({"1.5"}, comma); }), HasSubstr("not a number with a decimal comma"));
  for (const char* name : {"10.0.0.1", "1,2,3", "1.2.3", "1 2", "1,23,4", "01,234.5", "1.234.5"})
    EXPECT_FALSE(detail::is_any_number(name)) << name;
}

TEST(Numbers, WholeOnesAreExactOrRoundedOnce) {
  for (const char* cell : {"0", "007", "999999999999999", "9007199254740993", "123456789012345678901"})
    EXPECT_EQ(detail::to_number(cell), std::strtod(cell, nullptr)) << cell;
  for (const char* cell : {"12a", "1/", "1:", ""}) EXPECT_FALSE(detail::to_number(cell)) << cell;
}

TEST(Numbers, ShortOnesAreReadAsTheCLibraryReadsThem) {
  detail::RandomStream random(1);
  for (int trial = 0; trial < 200'000; ++trial) {
    std::string cell;
    for (auto left = 1 + random.below(18); left > 0; --left)
      cell += "0123456789.-/:"[random.below(random.below(4) == 0 ? 14 : 10)];
    char* end = nullptr;
    const double expected = std::strtod(cell.c_str(), &end);
    const std::optional<double> number = detail::to_number(cell);
    ASSERT_EQ(number, *end == '\0' ? std::optional(expected) : std::nullopt) << cell;
    ASSERT_EQ(std::signbit(number.value_or(expected)), std::signbit(expected)) << cell;
  }
}

TEST(Numbers, MayHaveACurrencySign) {
  EXPECT_THAT(values_in("x", {"$1,200.50", "-$3", "($4.25)", "US$ 5", "6"}),
              ElementsAre("1200.5", "-3", "-4.25", "5", "6"));
  EXPECT_THAT(values_in("x", {"1.200,50 €", "-3\u00a0€"}), ElementsAre("1200.5", "-3"));
  EXPECT_THAT(parse(column_file("x", {"$1", "€2"})).notes, HasSubstr("several currencies"));
}

TEST(Numbers, APercentSignMeansWhatTheOtherNumbersDo) {
  EXPECT_THAT(later("x", {"0.1", "0.25"}, {"25%", "12.5 %"}).rows, ElementsAre("0.25", "0.125"));
  EXPECT_THAT(later("x", {"10.5", "25"}, {"25%"}).rows, ElementsAre("25"));
  EXPECT_THAT(later("x", {"10%", "25%"}, {"0.25"}).rows, ElementsAre("0.25"));
  EXPECT_THAT(error_of([] { later("x", {"10%", "25%"}, {"25"}); }), HasSubstr("has no percent sign"));
}

TEST(Numbers, AFloatHasTheDigitsThatItIsWrittenWith) {
  EXPECT_EQ(detail::widened(9.99F), 9.99);
  EXPECT_EQ(detail::widened(1e-7F), 1e-7);
  EXPECT_EQ(detail::widened(16'777'215.0F), 16'777'215);
}

TEST(Ids, KeysNeverChange) { EXPECT_EQ(detail::key_of(""), 0x2D06800538D394C2U); }

TEST(Ids, WordsStayExactButFlagsAreOneInAnySpelling) {
  EXPECT_THAT(values_in("x", {"aB", "ab", "NA", "NO", "", "v1.0"}),
              ElementsAre("aB", "ab", "NA", "NO", "_", "v1.0"));
  EXPECT_THAT(values_in("x", {"TRUE", "no", "Yes", "0"}), ElementsAre("1", "0", "1", "0"));
}

TEST(Ids, AWholeNumberIsOneIdInAnySpelling) {
  EXPECT_THAT(values_in("item_id", {"1700", "1700.0", "1700.00", "1.7e3", "1.7E+03", "1700,0", "1,700"}),
              Each("1700"));
  EXPECT_THAT(values_in("item_id", {"1", "2", "3", "4", "5", "1.5", "-1.0"}),
              ElementsAre("1", "2", "3", "4", "5", "1.5", "-1"));
  EXPECT_THAT(
      later("item_id", {"1", "2"}, {"", "NA", "nan", "NaN", "null", "None", "\\N", "#N/A", "<NA>"}).rows,
      Each("_"));
  EXPECT_THAT(values_in("item_id", {"12345678901234567891", "12345678901234567892.0"}),
              ElementsAre("12345678901234567891", "12345678901234567892"));
}

TEST(Ids, LeadingZerosComeBackWhereOneKnownIdFits) {
  EXPECT_THAT(later("zip", {"02134", "10001"}, {"2134", "2134.0", "10001"}).rows,
              ElementsAre("02134", "02134", "10001"));
  EXPECT_THAT(later("code", {"007", "07", "0042", "5"}, {"7", "42", "05", "07"}).rows,
              ElementsAre("7", "0042", "5", "07"));
  EXPECT_THAT(values_in("code", {"007", "7"}), ElementsAre("007", "7"));
  EXPECT_THAT(parse_files({"label,zip\n1,02134\n0,10001\n", "label,zip\n1,2134\n"}).rows,
              ElementsAre("02134", "10001", "02134"));
}

TEST(Ids, AccentsAreComposed) {
  EXPECT_THAT(values_in("x", {"zoe\u0301", "zo\u00e9"}), Each("zo\u00e9"));
  EXPECT_THAT(values_in("x", {"a|e\u0301", "a|\u00e9"}), Each("[a \u00e9]"));
}

TEST(Ids, ANoBreakSpaceIsASpace) {
  EXPECT_THAT(values_in("x", {"New York", "New\u00a0York", "\u00a0New York\u00a0"}), Each("New York"));
}

TEST(Ids, AUuidIsOneIdInAnySpelling) {
  const std::string id = "0f8fad5b-d9cb-469f-a165-70867728950e";
  EXPECT_THAT(
      later("x", {id, id},
            {"0F8FAD5B-D9CB-469F-A165-70867728950E", "0f8fad5bd9cb469fa16570867728950e", '{' + id + '}'})
          .rows,
      Each(id));
}

TEST(Ids, ThoseThatHaveLostDigitsDrawAWarning) {
  const Cells training = {"9007199254740993", "123456789012"};
  EXPECT_THAT(later("user_id", training, {"9007199254740992.0"}).notes,
              AllOf(HasSubstr("\"user_id\""), HasSubstr("held as a float")));
  EXPECT_THAT(later("user_id", training, {"1.23457E+11"}).notes, HasSubstr("spreadsheet"));
  EXPECT_THAT(later("user_id", training, {"123456789012.0", "9007199254740993"}).notes, IsEmpty());
}

TEST(Ids, AModelWithoutANormalisationKeepsThemAsTheyWere) {
  const Column column;
  std::string scratch;
  for (const char* id : {"NA", "zoe\u0301", "1e3", "0170", "170.50", "170."})
    EXPECT_EQ(detail::id_text(detail::Value::text(id), column, {}, scratch), id);
  EXPECT_EQ(detail::id_text(detail::Value::text("170.0"), column, {}, scratch), "170");
  std::string list;
  for (const char* item : {"a", "b"}) detail::append_item(list, detail::Value::text(item));
  EXPECT_EQ(detail::id_text({detail::ValueType::list, list}, column, {}, scratch), "a|b|");
}

TEST(Ids, BothReadingsOfAWholeNumberAgreeInAnySpelling) {
  for (const int lowest : {1000, -1000}) {
    Cells training;
    for (int row = 0; row < 400; ++row) training.push_back(std::to_string(lowest + row % 50 * 100));
    for (const char* cell : {"3500", "3,500.00", "3500,0", "$3500", "3.5e3", "3.500,00 €"})
      EXPECT_THAT(later("x", training, {cell}).rows, ElementsAre("3500 3500")) << cell;
  }
}

TEST(Lists, OfIdsMayLookLikeFractions) {
  EXPECT_THAT(values_in("tag_ids", {"1,1", "1,10", "2"}), ElementsAre("[1 1]", "[1 10]", "[2]"));
}

TEST(Lists, ThatNumPyHasCutShortAreRefused) {
  EXPECT_THAT(error_of([] { values_in("x", {"[ 0.  0.5  1. ... 7.5  8.  8.5]"}); }),
              HasSubstr("NumPy has cut"));
}

TEST(Lists, MayBeWrittenInAnyUsualWay) {
  EXPECT_THAT(later("x", {"1|2", "2|3"},
                    {"1|2", "[1, 2]", "[1 2]", "['1', '2']", R"(["1","2"])", "{1,2}", "1;2", "1,2", "1 2",
                     "[1.0, 2.0]"})
                  .rows,
              Each("[1 2]"));
  EXPECT_THAT(values_in("x", {"[1, 2]", "[]", "[3]", ""}), ElementsAre("[1 2]", "[]", "[3]", "[]"));
  EXPECT_THAT(values_in("x", {"['a|b', 'c, d']"}), ElementsAre("[a|b c, d]"));
}

TEST(Lists, NamesAreNotTakenApart) {
  EXPECT_THAT(values_in("x", {"New York|Rome", "Paris, Texas"}),
              ElementsAre("[New York Rome]", "[Paris, Texas]"));
  EXPECT_EQ(parse(column_file("x", {"[deleted]", "ann"})).kinds(), "label:label x:category");
}

TEST(Lists, OfFloatsAreVectors) {
  const Parsed parsed = parse(column_file("x", {"[0.5, -1, 2e-1]", "0.25|0|1", ""}));
  EXPECT_EQ(parsed.kinds(), "label:label x:vector");
  EXPECT_EQ(parsed.column(1).length, 3);
  EXPECT_THAT(parsed.rows, ElementsAre("[0.5 -1 0.2]", "[0.25 0 1]", "[1]"));
  EXPECT_THAT(error_of([&] { parse_as(parsed.encoder, "x\ty\n[1, 2]\t\n"); }),
              HasSubstr("has 2 numbers, but the column's vectors have 3"));
}

TEST(Dates, EverySpellingGivesTheSameMoment) {
  constexpr double kDay = 1706659200;
  for (const char* date : {"2024-01-31", "2024/1/31", "31.01.2024", "31.01.24", "31/01/2024", "1/31/24",
                           "31-Jan-24", "31 January 2024", "Jan 31, 2024", "31-01-2024"})
    EXPECT_EQ(seconds_of(date), kDay) << date;
  for (const char* time :
       {"T13:05", " 13:05:00Z", " 1:05 PM", "T15:35:00.000+02:30", " 08:05:00 -0500", ", 13:05 UTC"})
    EXPECT_EQ(seconds_of(std::string("2024-01-31") + time), kDay + 47100) << time;
  EXPECT_EQ(seconds_of("1969-12-31 12:00:00.5 am"), -86399.5);
  for (const char* other :
       {"2023-02-29", "05/06/2024", "24-01-31", "1.2.10", "2024-01-31x", "May", "2024-01-31 25:00", ""})
    EXPECT_EQ(seconds_of(other), std::nullopt) << other;
  EXPECT_THAT(prices({"02/01/1970", "13/01/1970"}), ElementsAre("86400 1 5", "1036800 1 2"));
  EXPECT_THAT(prices({"01/02/1970", "01/13/1970"}), ElementsAre("86400 1 5", "1036800 1 2"));
  EXPECT_THAT(error_of([] { prices({"01/02/1970"}); }), HasSubstr("set read.date_order"));
}

TEST(Dates, ATimeInSecondsIsKnownHoweverItsDigitsAreGrouped) {
  for (const char* time :
       {"964982703", "964,982,703", "964.982.703", "964 982 703", "964'982'703", "964982703,0"})
    EXPECT_THAT(values_in("timestamp", {time}), ElementsAre("964982703 7 7 18")) << time;
}

TEST(Dates, GiveTheirMonthWeekdayAndHourInAnyUnitOrCompactForm) {
  // A Wednesday.
  const std::string expected = "1706706000 1 3 13";
  const Cells times = {
      "2024-01-31 13:00", "1706706000",   "1706706000000", "1706706000000000", "1706706000000000000",
      "20240131130000",   "202401311300", "2024013113",    "24013113",         "20240131T130000"};
  std::vector<std::string> files;
  for (const std::string& time : times) {
    EXPECT_THAT(values_in("time", {time}), ElementsAre(expected)) << time;
    EXPECT_THAT(later("time", {time}, times).rows, Each(expected)) << time;
    files.push_back(column_file("time", {time}));
  }
  EXPECT_THAT(parse_files(files).rows, Each(expected));
  EXPECT_EQ(values_in("date", {"20240131"}), values_in("date", {"31 Jan 2024"}));
  for (const char* column : {"user_id\n1,1706706000", "phone\n1,1706706000", "time\n1,35", "hour\n1,13"})
    EXPECT_EQ(parse(std::string("label,") + column).column(1).time_format, TimeFormat::none) << column;
}

TEST(Dates, MillisecondsNear1970AreNoSecondsOfAFarYear) {
  EXPECT_EQ(later("x", {"1960-01-01"}, {"31536000000", "-31536000000"}).rows,
            values_in("x", {"1971-01-01", "1969-01-01"}));
}

TEST(Dates, AZoneOnOneSideOnlyDrawsAWarning) {
  const Cells local = {"2024-01-31 13:00"};
  const Cells zoned = {"2024-01-31 13:00+02:00"};
  EXPECT_THAT(later("x", local, zoned).notes, AllOf(HasSubstr("\"x\""), HasSubstr("has a time zone")));
  EXPECT_THAT(later("x", zoned, local).notes, HasSubstr("has no time zone"));
  EXPECT_THAT(later("x", zoned, {"2024-01-31T11:00Z"}).notes, IsEmpty());
}

TEST(Dates, ADurationIsItsSeconds) {
  EXPECT_THAT(values_in("x", {"0:01:30", "2 days 00:00:01.5"}), ElementsAre("90", "172801.5"));
}

}  // namespace
}  // namespace holdall::test
