#include <zlib.h>

#include <cmath>

#include "holdall/base/random.h"
#include "holdall/data/text/records.h"
#include "holdall/data/values/words.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

using detail::key_of;
using detail::RandomStream;
using detail::RecordSplitter;
using detail::to_number;

constexpr std::string_view kClean = "label,user,price,tags\n1,zoé,1.5,a|b\n0,bob,,c\n";

std::uint64_t real(double value) { return std::bit_cast<std::uint64_t>(value); }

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
  const std::uint64_t half = real(1 / std::sqrt(2.0));
  EXPECT_THAT(parsed.words, ElementsAre(11, real(1), real(1), 0, key_of("zoé"), real(1.5), 2, key_of("a"),
                                        half, key_of("b"), half, 9, real(0), real(1), 0, key_of("bob"),
                                        real(NAN), 1, key_of("c"), real(1)));
}

TEST(Reader, KeysNeverChange) { EXPECT_EQ(key_of(""), 0x2D06800538D394C2U); }

TEST(Reader, WholeNumbersAreOneIdWithOrWithoutAPoint) {
  EXPECT_EQ(key_of("170.0"), key_of("170"));
  EXPECT_EQ(key_of("-1.00"), key_of("-1"));
  for (const char* other : {"170.50", "1700", "170.", "0170"})
    EXPECT_NE(key_of(other), key_of("170")) << other;
  EXPECT_NE(key_of("v1.0"), key_of("v1"));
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
      "label;user;price;tags\n1.0;zo\xe9;1.5;a|b\n0.0;bob;null;c\n",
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
  for (const std::string& text : spellings) EXPECT_EQ(parse(text).words, parse(kClean).words) << text;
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

TEST(Reader, WholeNumbersAreExactOrRoundedOnce) {
  for (const char* cell : {"0", "007", "999999999999999", "9007199254740993", "123456789012345678901"})
    EXPECT_EQ(to_number(cell), std::strtod(cell, nullptr)) << cell;
  EXPECT_FALSE(to_number("12a"));
}

TEST(Reader, QuotedCellsSurviveTheEdgesOfBlocks) {
  const ScopedThreads threads(3);
  constexpr int kRows = 70000;
  const std::string text = "label,note,size\n" + repeated("1,\"a,\"\"b\"\"\nc\",5\" disk\n", kRows);
  const Parsed parsed = parse(text);
  int rows = 0;
  detail::for_each_row(parsed.words, [&](detail::RawRow row) {
    rows += row.features()[0] == key_of("a,\"b\"\nc") && row.features()[1] == key_of("5\" disk") ? 1 : 0;
  });
  EXPECT_EQ(rows, kRows);
  EXPECT_THAT(parse_error(text + "1,x\n"),
              HasSubstr("in.txt:140002: the line has 2 cells, but the header has 3"));
}

TEST(Reader, TheFirstBadLineIsNamedOnAnyThreadCount) {
  const std::string good = repeated("1,0.5\n", 200000);
  const std::string text = "label,x\n" + good + "0,abc\n" + good + "oops\n";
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
  EXPECT_THAT(parse_error("1 3:1\n0 4:x\n"),
              HasSubstr("in.txt:2: column \"f1\": \"4:x\" is not libFM's id:value"));
  EXPECT_THAT(parse_error(std::string("l\0a\0", 4)), HasSubstr("set read.encoding"));
  EXPECT_THAT(parse_error(std::string("\xff\xfel\0\n\0a", 7)), HasSubstr("in.txt:2: the line is not UTF-16"));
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

TEST(Reader, LibfmCellsAreFieldsOfOneTable) {
  const Parsed parsed = parse("# note\n-1 7:1 08:0.5 # more\n1\n1\t9:2\n");
  EXPECT_EQ(parsed.kinds(), "label:label f1:category f2:category");
  EXPECT_EQ(parsed.schema.columns[1].table, parsed.schema.columns[2].table);
  EXPECT_THAT(parsed.labels(), ElementsAre(-1, 1, 1));
  EXPECT_THAT(std::span(parsed.words).subspan(4, 6),
              ElementsAre(1, key_of("7"), real(1), 1, key_of("8"), real(0.5)));
}

TEST(Reader, LibffmCellsGoToTheirFields) {
  const Parsed parsed = parse("1 2:7:0.5 0:3:1 2:8:2\n0 1:4:1\n");
  EXPECT_EQ(parsed.kinds(), "label:label f0:category f1:category f2:category");
  EXPECT_THAT(std::span(parsed.words).subspan(4, 9),
              ElementsAre(1, key_of("3"), real(1), 0, 2, key_of("7"), real(0.5), key_of("8"), real(2)));
  EXPECT_THAT(parse_error("1 0:3:1\n0 4:1\n"), HasSubstr("is not libFFM's field:id:value"));
  EXPECT_EQ(parse("+1 qid:4 3:1 5:2 # libSVM\n").words, parse("1 3:1 5:2\n").words);
}

TEST(Reader, ARowIsNeverTakenForATitle) {
  EXPECT_THAT(parse("1,,,\n0,a,2,3\n1,b,4,5\n").labels(), ElementsAre(1, 0, 1));
  EXPECT_THAT(parse_error("1,a\n" + repeated("0,b,2\n", 9)), HasSubstr("in.txt:2: the line has 3 cells"));
  EXPECT_THAT(parse_error("Title\n\nlabel,x\n1,2\n0,3\n1,4\n0,5\n1,6\n0\n"), HasSubstr("in.txt:9:"));
  EXPECT_THAT(parse("a,b\n1,u\n0,v\n", {.read = {.skip_lines = 1}}).labels(), ElementsAre(1, 0));
}

TEST(Reader, BackslashesEscapeQuotesOnRequest) {
  const std::string text = R"(label,note)"
                           "\n"
                           R"(1,"say \"hi\", \\ \d")";
  EXPECT_THAT(parse_error(text), HasSubstr("read.backslashes=true"));
  EXPECT_EQ(parse(text, {.read = {.backslashes = true}}).words.back(), key_of(R"(say "hi", \ \d)"));
}

TEST(Reader, AShortHeaderNamesTheOptionThatSettlesIt) {
  const std::string text = "label,user\n7,1,a\n8,0,b\n";
  EXPECT_THAT(parse_error(text), HasSubstr("read.unnamed_column=first"));
  const Parsed parsed = parse(text, {.read = {.unnamed_column = UnnamedColumn::first}});
  EXPECT_EQ(parsed.kinds(), "c1:ignored label:label user:category");
  EXPECT_THAT(parsed.labels(), ElementsAre(1, 0));
}

TEST(Reader, SkippedLinesTakeNoGoodOnesWithThem) {
  const std::string good = repeated("1,a,0.5\n", 300);
  const std::vector<std::string> faults = {"1,a\n",        "x,a,1\n",   "1,a,b\n",
                                           "1,\"a\"b,1\n", "1,\"a,1\n", std::string("1,\0,1\n", 6)};
  for (const std::int64_t limit : {100, 1 << 24}) {
    std::string text = "label,user,x\n" + good;
    for (const std::string& fault : faults) text += fault + good;
    EXPECT_EQ(parse(text, {.read = {.max_line_bytes = limit, .skip_bad_lines = true}}).words,
              parse("label,user,x\n" + repeated(good, 7)).words);
  }
  EXPECT_EQ(parse("1,a\n" + good, {.read = {.skip_bad_lines = true}}).words, parse(good).words);
}

TEST(Reader, LabelRules) {
  const auto labels = [](const char* rule) {
    return parse("r,act\n3,buy\n4,view\n5,buy\n", {.data = {.label = rule}}).labels();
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
  const TempDir dir;
  const Schema schema = parse(kClean).schema;
  const auto words = [&](std::string_view text) {
    detail::Source source(dir.write("new.csv", text), {});
    return words_of(source, schema, detail::Purpose::prediction);
  };
  EXPECT_EQ(words("tags\textra\tprice\tuser\na|b\t?\t1.5\tzoé\nc\t?\t\tbob\n"), words(kClean));
  EXPECT_EQ(words("zoé,1.5,a|b\nbob,,c\n"), words(kClean));
  EXPECT_THAT(error_of([&] { words("users,price,tags\nbob,1,c\n"); }),
              HasSubstr("no column \"user\", which the training data had; did you mean \"users\""));
  EXPECT_EQ(words("TAGS,Price,User\na|b,1.5,zoé\nc,,bob\n"), words(kClean));
}

TEST(Reader, AFirstLineIsNeitherDroppedNorScoredInDoubt) {
  const TempDir dir;
  const auto rows = [&](std::string_view training, std::string_view text) {
    const Schema schema = parse(training).schema;
    detail::Source source(dir.write("new.csv", text), {}, &schema);
    return Parsed{{}, words_of(source, schema, detail::Purpose::prediction)}.labels().size();
  };
  EXPECT_EQ(rows("1,u1,i1\n0,u2,i2\n", "u1,i1\nu2,i2\n"), 2U);
  EXPECT_EQ(rows("1,u,i,de,ios\n0,v,j,fr,web\n", "u1,i1,,\nu2,i2,de,ios\nu3,i3,fr,web\n"), 3U);
  EXPECT_EQ(rows("label,user,item\n1,u,i\n", "Title,\nUser,Item\nu1,i1\nu2,i2\n"), 2U);
  EXPECT_EQ(rows("1 3:1\n0 4:1\n", "1\n0\n"), 2U);
  EXPECT_THAT(error_of([&] { rows("1,5,6\n0,7,8\n", "uid,iid\n5,6\n"); }), HasSubstr("set read.header"));
  EXPECT_THAT(error_of([&] { rows("1,u,0.5\n0,v,1.5\n", "u,x\nv,1\n"); }), HasSubstr("set read.header"));
  EXPECT_THAT(error_of([&] { rows("label,user\n1,u\n", "u1\nu2\n"); }), HasSubstr("set read.header=false"));
  EXPECT_EQ(rows("label,1,2\n1,5,6\n", "1,2\n5,6\n"), 1U);
}

TEST(Reader, StrayQuotesDoNotMergeRowsOfATsv) {
  const std::string text = "label\tnote\n1\t\"best\n0\tfine\n1\tscreen 12\"\n";
  EXPECT_THAT(parse_error(text), HasSubstr("in.txt:2: a quoted cell holds what look like 2 more rows"));
  EXPECT_THAT(parse(text, {.read = {.quotes = false}}).labels(), ElementsAre(1, 0, 1));
}

TEST(Reader, AMissingLabelSatisfiesNoRule) {
  EXPECT_THAT(parse_error("act,user\nview,a\nNA,b\n", {.data = {.label = "act!=view"}}),
              HasSubstr("in.txt:3"));
}

}  // namespace
}  // namespace holdall::test
