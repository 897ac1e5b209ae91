#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/synthetic.h"

namespace holdall::cli {
namespace {

void run_generate(Invocation& invocation) {
  const std::string& text = invocation.one("--rows");
  const config::Value parsed = config::Codec<std::int64_t>::parse(text);
  const auto* rows = parsed.get_if<std::int64_t>();
  if (rows == nullptr) detail::fail("--rows needs a whole number, not {}", detail::quote(text));
  const std::string& path = invocation.one("--out");
  if (path == "-") detail::fail("--out needs a file; for standard output, give /dev/stdout");
  (invocation.has("--plays") ? generate_play_log : generate_click_log)(
      path, *rows, invocation.config.values().train.seed, invocation.progress.handler());
  invocation.progress.print(
      fmt::format("wrote {} synthetic rows to {}", detail::format_count(*rows), detail::printable(path)));
  if (invocation.has("--json")) print_json({{"rows", *rows}, {"file", path}, {"synthetic", true}});
}

}  // namespace

Command generate_command() {
  return {"generate",
          "Write a synthetic click log in Criteo's format, or a log of plays",
          "  holdall generate --plays --rows 1000000 --out plays.csv\n"
          "  holdall generate --rows 1000000 --out synthetic.tsv\n"
          "  holdall generate --rows 100000 --seed 1 --out synthetic-test.tsv.gz",
          {{"--rows", Arity::required, "N", "How many rows"},
           {"--plays", Arity::flag, "", "Write users, items and times, for a recommender"},
           {"--out", Arity::required, "FILE", "Where to write them; gzipped if the name ends in .gz"},
           {"--seed", Arity::optional, "N", "Other seeds give other rows of the same hidden model",
            "train.seed"}},
          {"train.seed"},
          run_generate};
}

}  // namespace holdall::cli
