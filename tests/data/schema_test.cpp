#include <cmath>

#include "holdall/base/random.h"
#include "holdall/data/synthetic.h"
#include "tests/data/reading.h"

namespace holdall::test {
namespace {

// With a plus if the column has both readings.
template <class Draw>
std::string kind_of(std::string_view name, const Draw& draw) {
  detail::RandomStream random(3);
  std::vector<std::string> texts(5000);
  for (std::string& text : texts) text = fmt::format("{}", draw(random));
  const std::string kinds = parse(column_file(name, texts)).kinds();
  return kinds.substr(kinds.rfind(':') + 1);
}

TEST(Schema, TellsIdsFromAmountsOrGivesBothReadings) {
  const auto uniform = [](auto& random) { return random.below(500); };
  const auto count = [](auto& random) { return static_cast<int>(std::expm1(7 * random.uniform())); };
  const auto scattered = [&](auto& random) { return count(random) * 7919 % 10007; };
  EXPECT_EQ(kind_of("x", uniform), "category+");
  EXPECT_EQ(kind_of("x", scattered), "category+");
  EXPECT_EQ(kind_of("x", count), "number+");
  EXPECT_EQ(kind_of("movieId", count), "category");
  EXPECT_EQ(kind_of("paid", count), "number+");
  EXPECT_EQ(kind_of("store_num", uniform), "number+");
  EXPECT_EQ(kind_of("user_age", uniform), "number");
  EXPECT_EQ(kind_of("x", [](auto& random) { return random.below(7); }), "category");
  EXPECT_EQ(kind_of("x", [](auto& random) { return random.uniform(); }), "number");
  EXPECT_EQ(kind_of("x", [](auto& random) { return random.below(1'000'000'000); }), "number");
  EXPECT_EQ(kind_of("x", [](auto& random) { return random.bits(); }), "category");
  EXPECT_EQ(kind_of("x", [](auto& random) { return fmt::format("{:05}", random.below(100000)); }),
            "category");
}

TEST(Schema, KindsComeFromAllRowsInAnyOrder) {
  const std::string header = "label,price,tags,code,when\n";
  const std::string early = repeated("1,,a,17,\n0,,b,18,\n", 100'000);
  const std::string late = repeated("1,0.5,a|b,x17,2024-05-17\n0,2.5,b|c,x18,2024-05-18\n", 2000);
  const std::string kinds = "label:label price:number tags:list code:category when:number";
  EXPECT_EQ(parse(header + early + late).kinds(), kinds);
  EXPECT_EQ(parse(header + late + early).kinds(), kinds);
  EXPECT_EQ(parse_files({header + early, header + late}).kinds(), kinds);
}

TEST(Schema, AColumnOfALaterFileIsUsed) {
  const Parsed parsed = parse_files({"label,user\n1,a\n", "user,price,label\nb,0.5,0\n"});
  EXPECT_THAT(parsed.rows, ElementsAre("a nan", "b 0.5"));
  EXPECT_THAT(parsed.notes, HasSubstr("\"price\" counts as empty in the 1 of 2 inputs"));
  EXPECT_THAT(parse_as(parsed.encoder, "user,x\nc,d\n").rows, ElementsAre("c nan"));
  EXPECT_THAT(error_of([] { parse_files({"label,user\n1,a\n", "user,x\nb,0\n"}); }),
              HasSubstr("1.csv has no column \"label\""));
}

TEST(Schema, FoldersNamedKeyEqualsValueAreColumns) {
  const TempDir dir;
  for (const std::string folder :
       {"v=1/city=New%20York", "v=1/city=Rome", "v=1/city=__HIVE_DEFAULT_PARTITION__"}) {
    std::filesystem::create_directories(dir / folder);
    dir.write(folder + "/part.csv", "label,user\n1,a\n");
  }
  const Parsed parsed = parse_path(dir.path());
  EXPECT_EQ(parsed.kinds(), "label:label user:category v:ignored city:category");
  EXPECT_THAT(parsed.rows, ElementsAre("a New York", "a Rome", "a _"));
}

TEST(Schema, AFoldersNumberSaysNothingOfItsFilesDecimalMark) {
  const TempDir dir;
  for (const std::string folder : {"price=1.5", "price=2.5"}) {
    std::filesystem::create_directories(dir / folder);
    dir.write(folder + "/part.csv", "label;x\n1;0,25\n");
  }
  EXPECT_THAT(parse_path(dir.path()).rows, ElementsAre("0.25 1.5", "0.25 2.5"));
}

TEST(Schema, RecognisesCriteosFormat) {
  const TempDir dir;
  generate_click_log(dir / "log.gz", 300);
  EXPECT_THAT(parse(contents(dir / "log.gz")).kinds(),
              AllOf(HasSubstr("label:label I1:number"), HasSubstr("I13:number C1:category"),
                    HasSubstr("C26:category")));
}

TEST(Schema, OverridesWin) {
  const Parsed parsed = parse(",a.b,c,d,w,y\n0,0.5,x,x,2,1\n1,1.5,y,y,1,0\n",
                              {.data = {.weight = "w", .ignore = {"4"}},
                               .columns = {{.name = "a.b", .kind = ColumnKind::category, .table = "t"},
                                           {.name = "c", .width = 4, .table = "t"}}});
  EXPECT_EQ(parsed.kinds(), "c1:ignored a.b:category c:category d:ignored w:ignored y:label");
  EXPECT_EQ(parsed.column(1).width, 4);
}

TEST(Schema, ContradictionsAreErrors) {
  const auto error = [](const ReadSettings& settings) {
    return parse_error("label,user,price\n1,a,0.5\n0,b,2\n", settings);
  };
  EXPECT_THAT(error({.data = {.label = "lable"}}), HasSubstr("did you mean \"label\""));
  EXPECT_THAT(error({.data = {.label = "user", .ignore = {"user"}}}), HasSubstr("is the label"));
  EXPECT_THAT(error({.data = {.ignore = {"user", "price"}}}), HasSubstr("no column left"));
  EXPECT_THAT(error({.columns = {{.name = "price", .table = "user"}}}), HasSubstr("cannot share"));
  EXPECT_THAT(error({.columns = {{.name = "label", .width = 2}}}), HasSubstr("no width"));
  EXPECT_THAT(parse_error("a,b\n1,2\n3,4\n"), HasSubstr("no obvious label"));
  EXPECT_THAT(parse_error("click,target,a\n1,0,x\n"), HasSubstr("could be the label"));
}

}  // namespace
}  // namespace holdall::test
