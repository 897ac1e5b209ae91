#include "cli/command.h"

#include "holdall/base/fail.h"
#include "holdall/base/number_in.h"
#include "holdall/base/text.h"

namespace holdall::cli {

int Invocation::number(const std::string& name, int lowest, int highest) const {
  const std::optional<int> value = detail::number_in<int>(one(name));
  if (!value || *value < lowest || *value > highest)
    detail::fail("{} needs a whole number from {} to {}, not {}", name, lowest, highest,
                 detail::quote(one(name)));
  return *value;
}

std::vector<JoinFile> Invocation::joins() const {
  std::vector<JoinFile> files;
  for (const std::string& text : all("--join")) {
    // A path may hold the sign too, as in day=3/users.csv.
    const std::size_t equals = text.rfind('=');
    std::error_code ignored;
    const bool has_key = equals != std::string::npos && text.find('/', equals) == std::string::npos &&
                         !std::filesystem::exists(text, ignored);
    files.push_back(has_key ? JoinFile{text.substr(0, equals), text.substr(equals + 1)} : JoinFile{text});
  }
  return files;
}

Argument replacing_join_argument() {
  return {"--join", Arity::repeated, "FILE[=KEY]", "Replace the model's side file that has the same key"};
}

std::vector<Argument> column_arguments() {
  return {
      {"--label", Arity::repeated, "COLUMN",
       "The column to predict, or a rule such as 'rating>=4'; repeat it for several", "data.label"},
      {"--ignore", Arity::repeated, "COLUMN", "Leave a column out"},
      {"--kind", Arity::repeated, "COLUMN=KIND",
       "Override a column's kind: number, category, list, vector or ignored"},
      {"--weight", Arity::optional, "COLUMN", "The column with each row's weight", "data.weight"},
      {"--time", Arity::optional, "COLUMN",
       "Hold back the latest rows by this column; it also orders a user's items", "data.time"},
      {"--user", Arity::optional, "COLUMN", "The users of a log of interactions, for a recommender",
       "data.user"},
      {"--item", Arity::optional, "COLUMN", "The items of that log", "data.item"},
  };
}

}  // namespace holdall::cli
