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

std::vector<Argument> column_arguments() {
  return {
      {"--label", Arity::optional, "COLUMN", "The column to predict, or a rule such as 'rating>=4'",
       "data.label"},
      {"--ignore", Arity::repeated, "COLUMN", "Leave a column out"},
      {"--kind", Arity::repeated, "COLUMN=KIND",
       "Override a column's kind: number, category, list, vector or ignored"},
      {"--weight", Arity::optional, "COLUMN", "The column with each row's weight", "data.weight"},
      {"--time", Arity::optional, "COLUMN", "Hold back the latest rows by this column, not random ones",
       "data.time"},
  };
}

}  // namespace holdall::cli
