#include <zlib.h>

#include "holdall/base/random.h"
#include "holdall/data/text/records.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using detail::RandomStream;
using detail::RecordSplitter;

constexpr std::string_view kClean = "label,user,price,tags\n1,zoé,1.5,a|b\n0,bob,,c\n";

std::string gzipped(std::string_view text) {
  const TempDir dir;
  gzFile file = gzopen((dir / "a.gz").c_str(), "wb1");
  gzwrite(file, text.data(), static_cast<unsigned>(text.size()));
  gzclose(file);
  return contents(dir / "a.gz");
}

TEST(Reader, ParsesEachKind) {
  const Parsed parsed = parse(kClean);
  EXPECT_EQ(parsed.kinds(), "label:label user:category price:number tags:list");
  EXPECT_THAT(parsed.labels, ElementsAre(1, 0));
  EXPECT_THAT(parsed.rows, ElementsAre("zoé 1.5 [a b]", "bob nan [c]"));
}

TEST(Reader, ABadFirstLineIsNoHeader) {
  EXPECT_THAT(parse_error("1,oops,2.5\n" + repeated("0,0.5,1.5\n", 200)),
              HasSubstr("in.txt:1: column \"c2\""));
}

TEST(Reader, HoweverItWasSavedAFileReadsAlike) {
  const std::vector<std::string> spellings = {
      "label,user,price,tags\r\n1,zoé,1.5,a|b\r\n0,bob,,c\r\n",
      "label,user,price,tags\r1,zoé,1.5,a|b\r0,bob,,c\r",
      "\xef\xbb\xbflabel,user,price,tags\n1,zoé,1.5,a|b\n0,bob,,c",
      "\n\nlabel, user, price, tags \n\n1, zoé, 15e-1, a | b\n  \n0, \"bob\" , NA, c\n\n",
      "\"label\",\"user\",\"price\",\"tags\"\n\"1\",\"zoé\",\"1.5\",\"a|b\"\n\"0\",\"bob\",\"\",\"c\"\n",
      "label\tuser\tprice\ttags\ntrue\tzoé\t+1.5\ta|b\nFalse\tbob\t\\N\tc\n",
      "label;user;price;tags\n1.0;zoé;1.5;a|b\n0.0;bob;null;c\n",
      "1,zoé,1.5,a|b\n0,bob,,c\n",
      "label,user,price,tags,\n1,zoé,1.5,a|b,\n,,,,\n0,bob,,c,\n,,,,\n",
      "1 zoé 1.5 a|b\n0 bob NA c\n",
      "label::user::price::tags\n1::\"zoé\"::1.5::a|b\n0::bob::#DIV/0!::c\n",
      "Clicks, by user\n\nLABEL;User;Price;Tags\nYes;zoé;1,5;a|b\nNO;bob;;c\n",
      "Export,,,\n,,,\nlabel,user,price,tags\n1,zoé,\"1,50\",a|b\n0,bob,,c\n",
      "sep=;\r\nlabel;user;price;tags\r\n1;zoé;1.5;a|b\r\n0;bob;;c\r\n",
      "label,user,price,tags\n1,zoé,1.5,a|b,\n0,bob,,c,\n",
      "label,user,price,tags,\n1,zoé,1.5,a|b\n0,bob,,c\n",
      gzipped(kClean),
      gzipped(kClean.substr(0, 30)) + gzipped(kClean.substr(30))};
  for (const std::string& text : spellings) {
    EXPECT_EQ(parse(text).rows, parse(kClean).rows) << text;
    EXPECT_THAT(parse(text).labels, ElementsAre(1, 0)) << text;
  }
}

TEST(Reader, CellsOfAnyLengthAreSplitWithOrWithoutAQuoteInTheLine) {
  RandomStream random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::string> cells = {"first"};
    std::string line;
    for (auto count = random.below(40); count > 0; --count) {
      // The neighbours of a comma in the alphabet, and a byte that differs from it in the top bit alone.
      cells.emplace_back(random.below(12), "+-\xAC"[random.below(3)]);
      line += (trial % 3 == 0 ? ", " : ",") + cells.back();
    }
    for (const char* start : {"first", "\"first\""}) {
      const std::string text = start + line + (trial % 2 == 0 ? "\r\nnext,line\n" : "");
      RecordSplitter records(text, 1, {}, "");
      ASSERT_TRUE(records.next());
      ASSERT_THAT(records.cells(), ::testing::ElementsAreArray(cells)) << text;
      ASSERT_EQ(records.next(), trial % 2 == 0);
    }
  }
}

TEST(Reader, BytesAreUtf8OrWhatTheOptionSays) {
  const std::string text = "label,user\n" + repeated("0,bob\n", 200'000) + "1,\xc8\xe2\xe0\xed\n";
  EXPECT_THAT(parse_error(text), AllOf(HasSubstr("in.txt:200002"), HasSubstr("read.encoding")));
  EXPECT_EQ(parse(text, {.read = {.encoding = "windows-1251"}}).rows.back(), "Иван");
  EXPECT_EQ(parse("label,user\n1,\xd6\xd0\n", {.read = {.encoding = "gbk"}}).rows.back(), "中");
  const std::string wide(
      "\xff\xfe"
      "1\0,\0\xe9\0\n\0",
      10);
  EXPECT_THAT(parse_error(wide), HasSubstr("read.encoding"));
  EXPECT_EQ(parse(wide, {.read = {.encoding = "utf-16"}}).rows.back(), "é");
  EXPECT_THAT(parse_error(wide + 'a', {.read = {.encoding = "utf-16"}}), HasSubstr("in.txt:2"));
}

TEST(Reader, ALastLineOfTotalsIsNoRow) {
  const std::string table = "user,clicks,price,label\n" + repeated("a,2,0.5,1\nb,3,1.5,0\n", 10);
  for (const char* totals : {"Total,50,20,10", "Summe:,50,20.00,10", ",50,20,10", "Grand Total,,20,"}) {
    const CapturedLog log;
    EXPECT_EQ(parse(table + totals).rows, parse(table).rows) << totals;
    EXPECT_THAT(log.lines, ElementsAre(HasSubstr("in.txt:22: the last line holds totals")));
  }
  for (const char* footer :
       {"Total,50,20,10\nAverage,2.5,1,0.5", "Mean,2.5,1,0.5\nMax,3,1.5,1\nSum,50,20,10"})
    EXPECT_EQ(parse(table + footer).rows, parse(table).rows) << footer;
  for (const char* row : {"Total,,99.5,1", "Average,2,0.5,1", "Total,2,0.5,1", "c,50,0.5,1", "a,50,20,1"})
    EXPECT_EQ(parse(table + row).rows.size(), 21) << row;
}

TEST(Reader, QuotedCellsSurviveTheEdgesOfBlocks) {
  const ScopedThreads threads(3);
  constexpr int kRows = 70000;
  const std::string text = "label,note,size\n" + repeated("1,\"a,\"\"b\"\"\nc\",5\" disk\n", kRows);
  EXPECT_EQ(std::ranges::count(parse(text).rows, "a,\"b\"\nc 5\" disk"), kRows);
  EXPECT_THAT(parse_error(text + "1,x\n"),
              HasSubstr("in.txt:140002: the line has 2 cells, but the header has 3"));
}

TEST(Reader, TheFirstBadLineIsNamedOnAnyThreadCount) {
  const std::string good = repeated("1,0.5\n", 200000);
  const std::string text = "label,x\n" + good + "0,abc\n" + good + "1,oops\n";
  for (const int count : {1, 4}) {
    const ScopedThreads threads(count);
    EXPECT_THAT(parse_error(text), HasSubstr("in.txt:200002: column \"x\": \"abc\" is not a number"));
  }
}

TEST(Reader, MalformedInputIsExplained) {
  EXPECT_THAT(parse_error(""), HasSubstr("in.txt is empty"));
  EXPECT_THAT(parse_error("label,a\n"), HasSubstr("no rows"));
  EXPECT_THAT(parse_error("label,a\n1,x\n,y\n"),
              HasSubstr("in.txt:3: column \"label\": an empty cell is not a label"));
  EXPECT_THAT(parse_error("label,a\n1,x\nnan,y\n"), HasSubstr("in.txt:3: column \"label\""));
  EXPECT_THAT(parse_error("label,a\n1,x\n0,\"y\n1,z\n"),
              HasSubstr("in.txt:3: the quote that opens cell 2 is never closed"));
  EXPECT_THAT(parse_error("label,a,a\n1,x,y\n"),
              HasSubstr("columns 2 and 3 of the header are both named \"a\""));
  EXPECT_THAT(parse_error("1 3:1\n0 4:x\n"), HasSubstr("in.txt:2: \"4:x\" is not libFM's id:value"));
  EXPECT_THAT(parse_error(std::string("l\0a\0", 4)), HasSubstr("set read.encoding"));
  EXPECT_THAT(parse_error(repeated("1,x\n", 500) + '\0'), HasSubstr("in.txt:501: the line holds a NUL"));
  EXPECT_THAT(parse_error(gzipped(kClean).substr(0, 40)), HasSubstr("cut short"));
  EXPECT_THAT(parse_error(gzipped(kClean) + "junk"), HasSubstr("damaged"));
}

TEST(Reader, LimitsAreEnforced) {
  EXPECT_THAT(
      parse_error("label,a\n1,x\n0," + std::string(100, 'y') + "\n", {.read = {.max_line_bytes = 50}}),
      HasSubstr("in.txt:3: the line is longer than read.max_line_bytes"));
  EXPECT_THAT(parse_error(kClean, {.read = {.max_columns = 3}}), HasSubstr("read.max_columns"));
}

TEST(Reader, ARowIsNeverTakenForATitle) {
  EXPECT_THAT(parse("1,,,\n0,a,2,3\n1,b,4,5\n").labels, ElementsAre(1, 0, 1));
  EXPECT_THAT(parse_error("1,a\n" + repeated("0,b,2\n", 9)), HasSubstr("in.txt:2: the line has 3 cells"));
  EXPECT_THAT(parse_error("Title\n\nlabel,x\n1,2\n0,3\n1,4\n0,5\n1,6\n0\n"), HasSubstr("in.txt:9:"));
  EXPECT_THAT(parse("a,b\n1,u\n0,v\n", {.read = {.skip_lines = 1}}).labels, ElementsAre(1, 0));
}

TEST(Reader, BackslashesEscapeQuotesOnRequest) {
  const std::string text = R"(label,note)"
                           "\n"
                           R"(1,"say \"hi\", \\ \d")";
  EXPECT_THAT(parse_error(text), HasSubstr("read.backslashes=true"));
  EXPECT_EQ(parse(text, {.read = {.backslashes = true}}).rows.back(), R"(say "hi", \ \d)");
}

TEST(Reader, AShortHeaderNamesTheOptionThatSettlesIt) {
  const std::string text = "label,user\n7,1,a\n8,0,b\n";
  EXPECT_THAT(parse_error(text), HasSubstr("read.unnamed_column=first"));
  const Parsed parsed = parse(text, {.read = {.unnamed_column = UnnamedColumn::first}});
  EXPECT_EQ(parsed.kinds(), "c1:ignored label:label user:category");
  EXPECT_THAT(parsed.labels, ElementsAre(1, 0));
}

TEST(Reader, SkippedLinesTakeNoGoodOnesWithThem) {
  const std::string good = repeated("1,a,0.5\n1,a,1.5\n", 150);
  const std::vector<std::string> faults = {"1,a\n",        "x,a,1\n",   "1,a,b\n",
                                           "1,\"a\"b,1\n", "1,\"a,1\n", std::string("1,\0,1\n", 6)};
  for (const std::int64_t limit : {100, 1 << 24}) {
    std::string text = "label,user,x\n" + good;
    for (const std::string& fault : faults) text += fault + good;
    EXPECT_EQ(parse(text, {.read = {.max_line_bytes = limit, .skip_bad_lines = true}}).rows,
              parse("label,user,x\n" + repeated(good, 7)).rows);
  }
  EXPECT_EQ(parse("1,a\n" + good, {.read = {.skip_bad_lines = true}}).rows, parse(good).rows);
}

TEST(Reader, LabelRules) {
  const auto labels = [](const char* rule) {
    return parse("r,act\n3,buy\n4,view\n5,buy\n", {.data = {.label = rule}}).labels;
  };
  EXPECT_THAT(labels("r>=4"), ElementsAre(0, 1, 1));
  EXPECT_THAT(labels("r > 4"), ElementsAre(0, 0, 1));
  EXPECT_THAT(labels("r<=4"), ElementsAre(1, 1, 0));
  EXPECT_THAT(labels("1<4"), ElementsAre(1, 0, 0));
  EXPECT_THAT(labels("r!=4"), ElementsAre(1, 0, 1));
  EXPECT_THAT(labels("r=4.0"), ElementsAre(0, 1, 0));
  EXPECT_THAT(labels("act==buy"), ElementsAre(1, 0, 1));
  EXPECT_THAT(labels("ACT==Buy"), ElementsAre(1, 0, 1));
  EXPECT_THAT(error_of([&] { labels("r=>4"); }), HasSubstr("neither a column nor a rule"));
}

TEST(Reader, LaterFilesAreMatchedByNameOrPosition) {
  const Parsed training = parse(kClean);
  const auto rows = [&](std::string_view text) { return parse_as(training.encoder, text).rows; };
  EXPECT_EQ(rows("tags\textra\tprice\tuser\na|b\t?\t1.5\tzoé\nc\t?\t\tbob\n"), rows(kClean));
  EXPECT_EQ(rows("zoé,1.5,a|b\nbob,,c\n"), rows(kClean));
  EXPECT_THAT(error_of([&] { rows("users,price,tags\nbob,1,c\n"); }),
              HasSubstr("no column \"user\", which the training data had; did you mean \"users\""));
  EXPECT_EQ(rows("TAGS,Price,User\na|b,1.5,zoé\nc,,bob\n"), rows(kClean));
}

TEST(Reader, AFirstLineIsNeitherDroppedNorScoredInDoubt) {
  const auto rows = [&](std::string_view training, std::string_view text) {
    return parse_as(parse(training).encoder, text).rows.size();
  };
  EXPECT_EQ(rows("1,u1,i1\n0,u2,i2\n", "u1,i1\nu2,i2\n"), 2U);
  EXPECT_EQ(rows("1,u,i,de,ios\n0,v,j,fr,web\n", "u1,i1,,\nu2,i2,de,ios\nu3,i3,fr,web\n"), 3U);
  EXPECT_EQ(rows("label,user,item\n1,u,i\n", "Title,\nUser,Item\nu1,i1\nu2,i2\n"), 2U);
  EXPECT_EQ(rows("1 3:1\n0 4:1\n", "1\n0\n"), 2U);
  EXPECT_THAT(error_of([&] { rows("1,5,6\n0,7,8\n", "uid,iid\n5,6\n"); }), HasSubstr("set read.header"));
  EXPECT_THAT(error_of([&] { rows("1,u,0.5\n0,v,1.5\n", "u,x\nv,1\n"); }), HasSubstr("set read.header"));
  EXPECT_THAT(error_of([&] { rows("label,user\n1,u\n", "u1\nu2\n"); }), HasSubstr("set read.header=false"));
  EXPECT_EQ(rows("label,user\n1,u\n", "user,note\nu1,a\n"), 1U);
  EXPECT_EQ(rows("label,1,2\n1,5,6\n", "1,2\n5,6\n"), 1U);
}

TEST(Reader, StrayQuotesDoNotMergeRowsOfATsv) {
  const std::string text = "label\tnote\n1\t\"best\n0\tfine\n1\tscreen 12\"\n";
  EXPECT_THAT(parse_error(text), HasSubstr("in.txt:2: a quoted cell holds what look like 2 more rows"));
  EXPECT_THAT(parse(text, {.read = {.quotes = false}}).labels, ElementsAre(1, 0, 1));
}

TEST(Reader, AMissingLabelSatisfiesNoRule) {
  EXPECT_THAT(parse_error("act,user\nview,a\nNA,b\n", {.data = {.label = "act!=view"}}),
              HasSubstr("in.txt:3"));
}

}  // namespace
}  // namespace holdall::test
