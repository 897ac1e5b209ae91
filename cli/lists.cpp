// The commands that print a recommender's lists.
#include <fmt/format.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/quoting.h"

namespace holdall::cli {
namespace {

// It prints nothing before the first list, by when all input has been read.
class ListPrinter {
 public:
  ListPrinter(Invocation& invocation, const char* owner, const char* entry)
      : invocation_(invocation),
        is_json_(invocation.has("--json")),
        owner_(owner),
        text_(is_json_ ? "{\"lists\": [" : fmt::format("{},rank,{},score\n", owner, entry)) {}

  ListHandler handler() {
    return [this](std::span<const ItemList> lists) {
      if (invocation_.group.rank() != 0) return;
      for (const ItemList& list : lists) is_json_ ? add_json(list) : add_csv(list);
      invocation_.progress.clear();
      print(std::exchange(text_, {}));
    };
  }

  void finish() {
    invocation_.progress.clear();
    if (invocation_.group.rank() == 0) print(text_ + (is_json_ ? "]}\n" : ""));
  }

 private:
  std::string cell_of(const std::string& id) {
    if (looks_like_formula(id) && !std::exchange(has_warned_, true))
      log(LogLevel::warning,
          fmt::format(
              "ids such as {} get a ' in front, so that no spreadsheet runs them; --json keeps them exactly",
              detail::quote(id)));
    return csv_cell(id);
  }

  void add_csv(const ItemList& list) {
    const std::string owner = cell_of(list.owner);
    for (std::size_t place = 0; place < list.items.size(); ++place)
      fmt::format_to(std::back_inserter(text_), "{},{},{},{}\n", owner, place + 1, cell_of(list.items[place]),
                     list.scores[place]);
  }

  void add_json(const ItemList& list) {
    std::vector<std::string> items;
    std::ranges::transform(list.items, std::back_inserter(items), detail::json_string);
    text_ +=
        fmt::format(R"({}{{"{}": {}, "items": [{}], "scores": [{}]{}}})", std::exchange(separator_, ",\n"),
                    owner_, detail::json_string(list.owner), fmt::join(items, ", "),
                    fmt::join(list.scores, ", "), list.is_popular ? R"(, "popular": true)" : "");
  }

  Invocation& invocation_;
  bool is_json_;
  bool has_warned_ = false;
  const char* owner_;
  const char* separator_ = "";
  std::string text_;
};

void run_recommend(Invocation& invocation) {
  const int k = invocation.list_length();
  const detail::ProgramSettings settings = invocation.config.values();
  const std::optional<Model> loaded = load_in_job(invocation);
  if (!loaded) return;
  const Model& model = *loaded;
  std::optional<Model> ranker;
  if (invocation.has("--ranker"))
    ranker = Model::load_with(invocation.one("--ranker"),
                              {.optimizer_state = false, .temp_dir = settings.data.temp_dir});
  ListPrinter printer(invocation, "user", "item");
  Recommender(model, settings.search, ranker)
      .recommend({.users = invocation.all("--user"),
                  .user_files = invocation.paths("--users"),
                  .history_files = invocation.paths("--history"),
                  .candidate_files = invocation.paths("--candidates"),
                  .k = k,
                  .keep_seen = invocation.has("--keep-seen"),
                  .read = detail::read_options_for(model, invocation.config)},
                 printer.handler(), invocation.progress.handler());
  printer.finish();
}

void run_similar(Invocation& invocation) {
  const int k = invocation.list_length();
  const std::optional<Model> loaded = load_in_job(invocation);
  if (!loaded) return;
  const Model& model = *loaded;
  ListPrinter printer(invocation, "item", "neighbour");
  Recommender(model, invocation.config.values().search)
      .similar(invocation.all("--item"), k, printer.handler(), invocation.progress.handler());
  printer.finish();
}

Argument model_argument() {
  return {"MODEL", Arity::required, "DIR",
          "A folder from `holdall train --user --item --out`, or its export"};
}

}  // namespace

Command recommend_command() {
  return {"recommend",
          "Print the best items for each user as CSV",
          "  holdall recommend run -k 10 > lists.csv\n"
          "  holdall recommend run --user 42\n"
          "  holdall recommend run --users new.csv --history today.csv --candidates in_stock.csv",
          {model_argument(),
           {"--user", Arity::repeated, "ID", "Only for this user (default: for all)"},
           {"--users", Arity::repeated, "DATA", "Only for the users in this file"},
           {"--history", Arity::repeated, "DATA",
            "Interactions since training; they count as seen, and shape the lists"},
           {"--candidates", Arity::repeated, "DATA",
            "List only the items in this file; with a column of users, each user's own"},
           {"-k", Arity::optional, "N", "The length of each list (default: 10)"},
           {"--keep-seen", Arity::flag, "", "Allow the items that a user has seen"},
           {"--ranker", Arity::optional, "MODEL", "Reorder the best items by this click model"},
           replacing_join_argument()},
          {"read", "search", "distributed", "sharding", "data.temp_dir"},
          run_recommend};
}

Command similar_command() {
  return {"similar",
          "Print the nearest neighbours of each item as CSV",
          "  holdall similar run --item 318\n  holdall similar run -k 20 > neighbours.csv",
          {model_argument(),
           {"--item", Arity::repeated, "ID", "Only for this item (default: for all)"},
           {"-k", Arity::optional, "N", "The length of each list (default: 10)"},
           replacing_join_argument()},
          {"search.method", "search.recall", "distributed", "sharding", "data.temp_dir"},
          run_similar};
}

}  // namespace holdall::cli
