#include "holdall/config/config.h"

#include <algorithm>
#include <array>
#include <thread>

#include "tests/support/support.h"

namespace holdall::test {
namespace {

using config::Config;
using config::Fields;
using config::Value;

enum class Colour : std::uint8_t { red, green };
constexpr auto enum_names(Colour) { return std::to_array<std::string_view>({"red", "green"}); }

struct Limits {
  int retries = 3;
  float timeout = 0.1F;
  bool operator==(const Limits&) const = default;
};

void describe(Fields& fields, Limits& limits) {
  fields.add("retries", limits.retries, "Attempts after the first").at_least(0);
  fields.add("timeout", limits.timeout, "Seconds to wait").above(0);
}

struct Route {
  std::string path;
  Limits limits;
  bool operator==(const Route&) const = default;
};

void describe(Fields& fields, Route& route) {
  fields.add("path", route.path, "Where to go");
  fields.nest("limits", route.limits);
}

struct App {
  bool verbose = true;
  std::string name = "app";
  std::string cache;
  Colour colour = Colour::red;
  std::optional<int> port = 80;
  std::vector<int> sizes = {1, 2};
  Limits limits;
  std::vector<Route> routes;
  bool operator==(const App&) const = default;
};

void describe(Fields& fields, App& app) {
  fields.add("verbose", app.verbose, "Say more");
  fields.add("name", app.name, "What to call it");
  fields.add("cache", app.cache, "A folder on this machine").unsaved();
  fields.add("colour", app.colour, "The theme");
  fields.add("port", app.port, "Where to listen");
  fields.add("sizes", app.sizes, "Buffer sizes").at_least(1);
  fields.nest("limits", app.limits);
  fields.add("routes", app.routes, "What to serve");
}

App unusual_app() {
  return {.verbose = false,
          .name = "a\"b\\\n\té",
          .colour = Colour::green,
          .port = std::nullopt,
          .sizes = {},
          .limits = {.timeout = 1e-7F},
          .routes = {{.path = "/x", .limits = {.retries = 9}}}};
}

TEST(Config, DottedKeysReachTheStruct) {
  Config<App> config;
  config.set("limits.retries", 5);
  config.update({{"limits.timeout", 2}, {"colour", "green"}});
  EXPECT_EQ(config.values().limits, (Limits{5, 2.0F}));
  EXPECT_EQ(config.values().colour, Colour::green);
  EXPECT_EQ(config.get("limits.timeout"), Value(2.0));
  EXPECT_THAT(config.flat(), ::testing::Contains(std::pair<std::string, Value>("limits.retries", 5)));
  const config::Entry entry = config.entry("limits.timeout");
  EXPECT_EQ(entry.default_value, Value(0.1));
  EXPECT_EQ(entry.type, "float");
  EXPECT_EQ(entry.doc, "Seconds to wait");
}

TEST(Config, BadChangesAreNamedAndChangeNothing) {
  Config<App> config;
  const auto error = [&](const char* key, const Value& value) {
    return error_of([&] { config.update({{"name", "changed"}, {key, value}}); });
  };
  EXPECT_EQ(error("limits.retires", 1), "unknown key \"limits.retires\"; did you mean \"limits.retries\"?");
  EXPECT_EQ(error("limits.retries", 1.5), "limits.retries: expected a whole number, not 1.5");
  EXPECT_EQ(error("limits.retries", -1), "limits.retries: must be at least 0, not -1");
  EXPECT_THAT(error("limits.retries", std::int64_t{1} << 40), HasSubstr("outside"));
  EXPECT_THAT(error("limits.timeout", 1e300), HasSubstr("finite"));
  EXPECT_THAT(error("limits.timeout", 1e-300), HasSubstr("above 0"));
  EXPECT_THAT(error("verbose", 1), HasSubstr("true or false"));
  EXPECT_THAT(error("colour", "gren"), HasSubstr("did you mean \"green\""));
  EXPECT_THAT(error("sizes", Value::List{1, 0}), HasSubstr("at least 1"));
  EXPECT_THAT(error("routes", Value::List{Value::Table{{"pth", "/"}}}),
              HasSubstr("item 1: unknown key \"pth\""));
  EXPECT_EQ(config.values(), App{});
}

TEST(Config, TextIsParsedByTheDeclaredType) {
  Config<App> config;
  config.parse("name", "1");
  config.parse("verbose", "False");
  config.parse("sizes", "4, 5");
  config.parse("port", "");
  EXPECT_EQ(config.values(), (App{.verbose = false, .name = "1", .port = std::nullopt, .sizes = {4, 5}}));
  config.parse("sizes", "[7]");
  EXPECT_THAT(config.values().sizes, ElementsAre(7));
  EXPECT_THAT(error_of([&] { config.parse("port", "8O"); }), HasSubstr("not \"8O\""));
}

TEST(Config, OverlappingPatchesEndInAnyOrder) {
  std::array order = {0, 1, 2};
  do {
    Config<App> config;
    std::vector<config::Patch> patches;
    patches.reserve(order.size());
    for (const int value : {10, 11, 12}) patches.push_back(config.patch("limits.retries", value));
    std::vector<int> alive = {3, 10, 11, 12};
    for (const int ending : order) {
      patches[ending].end();
      std::erase(alive, 10 + ending);
      EXPECT_EQ(config.values().limits.retries, alive.back());
    }
    EXPECT_EQ(config.entry("limits.retries").origin, "default");
  } while (std::ranges::next_permutation(order).found);
}

TEST(Config, APatchIsWholeAndSeenByEveryThread) {
  Config<App> config;
  EXPECT_THROW((void)config.patch({{"name", "x"}, {"port", "y"}}), ValueError);
  EXPECT_EQ(config.values(), App{});
  {
    const auto patch = config.patch("port", Value());
    std::thread([&] { EXPECT_FALSE(config.values().port); }).join();
    config.set("name", "kept");
    config.set("port", 1);
  }
  EXPECT_EQ(config.values(), App{.name = "kept"});
}

TEST(Config, SavedTextLoadsToAnEqualStruct) {
  const TempDir dir;
  Config<App>(unusual_app()).save_file(dir / "app.toml");
  Config<App> loaded;
  loaded.load_file(dir / "app.toml");
  EXPECT_EQ(loaded.values(), unusual_app());
}

TEST(Config, LeftOutFieldsAreNeitherSavedNorReset) {
  const Config<App> saved(App{.name = "saved", .cache = "here", .limits = {.retries = 7}});
  Config<App> loaded(App{.cache = "there", .limits = {.retries = 8}});
  loaded.load(saved.save(std::vector<std::string>{"limits"}));
  EXPECT_EQ(loaded.values(), (App{.name = "saved", .cache = "there", .limits = {.retries = 8}}));
  EXPECT_THAT(error_of([&] { saved.save(std::vector<std::string>{"nmae"}); }), HasSubstr("did you mean"));
}

TEST(Config, FilesReportTheirLines) {
  Config<App> config;
  config.load("[limits]\nretries = 4\n[[routes]]\npath = '/a'\nlimits.retries = 1\n", "a.toml");
  EXPECT_EQ(config.entry("limits.retries").origin, "file a.toml:2");
  EXPECT_EQ(config.values().routes, (std::vector<Route>{{"/a", {.retries = 1}}}));
  EXPECT_THAT(error_of([&] { config.load("name = 'x'\nprot = 1\n", "b.toml"); }),
              HasSubstr("b.toml:2: unknown key"));
  EXPECT_THAT(error_of([&] { config.load("\nname = = 1\n", "c.toml"); }), HasSubstr("c.toml:2:8"));
  EXPECT_THROW(config.load("sizes = " + std::string(100000, '[')), ValueError);
  std::string deep;
  for (int part = 0; part < 100000; ++part) deep += "a.";
  EXPECT_THROW(config.load(deep + "a = 1"), ValueError);
  EXPECT_EQ(config.values().name, "app");
}

TEST(Config, ReadsTheEnvironment) {
  Config<App> config;
  setenv("CONFIGTEST_LIMITS_RETRIES", "6", 1);
  setenv("CONFIGTEST_VERBOSE", "false", 1);
  setenv("CONFIGTEST_PROT", "1", 1);
  EXPECT_THAT(config.load_environment("CONFIGTEST"),
              ElementsAre(HasSubstr("did you mean \"CONFIGTEST_PORT\"")));
  EXPECT_EQ(config.values(), (App{.verbose = false, .limits = {.retries = 6}}));
  EXPECT_EQ(config.entry("verbose").origin, "environment CONFIGTEST_VERBOSE");
  setenv("CONFIGTEST_VERBOSE", "maybe", 1);
  EXPECT_THAT(error_of([&] { config.load_environment("CONFIGTEST"); }), HasSubstr("CONFIGTEST_VERBOSE"));
  for (const char* name : {"CONFIGTEST_LIMITS_RETRIES", "CONFIGTEST_VERBOSE", "CONFIGTEST_PROT"})
    unsetenv(name);
}

// Runs the statements, and also yields their text.
#define RUN_AND_QUOTE(...) \
  [&] {                    \
    __VA_ARGS__            \
    return #__VA_ARGS__;   \
  }()

TEST(Config, GeneratedCodeCompilesAndRebuildsTheStruct) {
  App app;
  // clang-format off
  const std::string compiled = RUN_AND_QUOTE(
      app.verbose = false;
      app.name = "a\"b\\\012\011é";
      app.colour = holdall::config::Choice{"green"};
      app.port = std::nullopt;
      app.sizes = {};
      app.limits.timeout = 1e-07F;
      app.routes = {{.path = "/x", .limits = {.retries = 9, .timeout = 0.1F}}};);
  // clang-format on
  EXPECT_EQ(app, unusual_app());
  std::string generated = Config<App>(unusual_app()).codegen("app");
  std::ranges::replace(generated, '\n', ' ');
  EXPECT_EQ(generated, compiled + " ");
}

TEST(Config, AValueSetBackToItsDefaultGeneratesNoCode) {
  Config<App> config;
  config.update({{"limits.timeout", 5}, {"limits.timeout", 0.1}, {"cache", "here"}});
  EXPECT_EQ(config.codegen(), "");
}

}  // namespace
}  // namespace holdall::test
