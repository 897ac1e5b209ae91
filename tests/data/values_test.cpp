#include "holdall/data/values/words.h"

#include <fmt/core.h>

#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using detail::to_date;

// The features of each row, as reals.
std::vector<double> numbers_in(const std::string& cells, const ReadSettings& settings = {}) {
  std::string text = "label\tprice\n1\t";
  for (const char letter : cells) text += letter == '|' ? "\n0\t" : std::string(1, letter);
  std::vector<double> values;
  detail::for_each_row(parse(text, settings).words,
                       [&](detail::RawRow row) { values.push_back(std::bit_cast<double>(*row.features())); });
  return values;
}

TEST(Numbers, OneClearCellSettlesTheOthers) {
  EXPECT_THAT(numbers_in("4,5|1.234|-1.234,5|1,234|2,5e3"), ElementsAre(4.5, 1234, -1234.5, 1.234, 2500));
  EXPECT_THAT(numbers_in("4.5|1.234|-1,234.5|1,234"), ElementsAre(4.5, 1.234, -1234.5, 1234));
  EXPECT_THAT(numbers_in("12 345|1\u00a0234\u00a0567|1'000"), ElementsAre(12345, 1234567, 1000));
  EXPECT_THAT(numbers_in("0,125|7"), ElementsAre(0.125, 7));
}

TEST(Numbers, ADoubtNamesItsOption) {
  EXPECT_THAT(error_of([] { numbers_in("7|1,234"); }),
              AllOf(HasSubstr("in.txt:3"), HasSubstr("set read.decimal")));
  EXPECT_THAT(error_of([] { numbers_in("1.5|2,5"); }), HasSubstr("set read.decimal"));
  const ReadSettings comma{.read = {.decimal = DecimalMark::comma}};
  EXPECT_THAT(numbers_in("7|1,234", comma), ElementsAre(7, 1.234));
  EXPECT_THAT(error_of([&] { numbers_in("1.5", comma); }), HasSubstr("not a number with a decimal comma"));
  for (const char* name : {"10.0.0.1", "1,2,3", "1.2.3", "1 2", "1,23,4", "01,234.5", "1.234.5"})
    EXPECT_FALSE(detail::is_localised_number(name)) << name;
}

TEST(Ids, StayExactButFlagsAreOneInAnySpelling) {
  const auto keys = [](const std::string& cells) {
    std::vector<std::uint64_t> all;
    for (const double word : numbers_in(cells)) all.push_back(std::bit_cast<std::uint64_t>(word));
    return all;
  };
  using detail::key_of;
  EXPECT_THAT(keys("aB|ab|NA|NO|"),
              ElementsAre(key_of("aB"), key_of("ab"), key_of("NA"), key_of("NO"), key_of("")));
  EXPECT_THAT(keys("TRUE|no|Yes|0"), ElementsAre(key_of("1"), key_of("0"), key_of("1"), key_of("0")));
  EXPECT_EQ(parse("label;item_id\n1;17,0\n").words, parse("label,item_id\n1,17\n").words);
}

TEST(Dates, EverySpellingGivesTheSameMoment) {
  constexpr double kDay = 1706659200;
  for (const char* date : {"2024-01-31", "2024/1/31", "31.01.2024", "31.01.24", "31/01/2024", "1/31/24",
                           "31-Jan-24", "31 January 2024", "Jan 31, 2024", "31-01-2024"})
    EXPECT_EQ(to_date(date, {}), kDay) << date;
  for (const char* time :
       {"T13:05", " 13:05:00Z", " 1:05 PM", "T15:35:00.000+02:30", " 08:05:00 -0500", ", 13:05 UTC"})
    EXPECT_EQ(to_date(std::string("2024-01-31") + time, {}), kDay + 47100) << time;
  EXPECT_EQ(to_date("1969-12-31 12:00:00.5 am", {}), -86399.5);
  for (const char* other :
       {"2023-02-29", "05/06/2024", "24-01-31", "1.2.10", "2024-01-31x", "May", "2024-01-31 25:00", ""})
    EXPECT_EQ(to_date(other, {}), std::nullopt) << other;
  EXPECT_THAT(numbers_in("02/01/1970|13/01/1970"), ElementsAre(86400, 12 * 86400));
  EXPECT_THAT(numbers_in("01/02/1970|01/13/1970"), ElementsAre(86400, 12 * 86400));
  EXPECT_THAT(error_of([] { numbers_in("01/02/1970"); }), HasSubstr("set read.date_order"));
}

TEST(Dates, ATimeInSecondsIsKnownHoweverItsDigitsAreGrouped) {
  const auto file_with = [](const std::string& time) { return "label;timestamp\n1;" + time + "\n"; };
  const Parsed plain = parse(file_with("964982703"));
  EXPECT_EQ(plain.schema.columns[1].time_format, TimeFormat::unix_time);
  for (const char* time : {"964,982,703", "964.982.703", "964 982 703", "964'982'703", "964982703,0"})
    EXPECT_EQ(parse(file_with(time)).words, plain.words) << time;
}

TEST(Dates, GiveTheirMonthWeekdayAndHour) {
  // A Wednesday.
  const auto expected = ElementsAre(std::bit_cast<std::uint64_t>(1706706000.0), detail::key_of("1"),
                                    detail::key_of("3"), detail::key_of("13"));
  for (const char* column : {"x\n1,2024-01-31 13:00", "timestamp\n1,1706706000", "createdAt\n1,1706706000000",
                             "hour\n1,24013113"}) {
    const Parsed parsed = parse(std::string("label,") + column);
    EXPECT_THAT(std::span(parsed.words).subspan(4), expected) << column;
  }
  EXPECT_EQ(parse("label,date\n1,20240131").words, parse("label,date\n1,31 Jan 2024").words);
  for (const char* column : {"user_id\n1,1706706000", "phone\n1,1706706000", "time\n1,35", "hour\n1,13"})
    EXPECT_EQ(parse(std::string("label,") + column).schema.columns[1].time_format, TimeFormat::none)
        << column;
}

}  // namespace
}  // namespace holdall::test
