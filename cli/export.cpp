#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/config/codec.h"
#include "holdall/model/model_loading.h"

namespace holdall::cli {
namespace {

void run_export(Invocation& invocation) {
  // A limit on file sizes then gives an error that names the file.
  std::signal(SIGXFSZ, SIG_IGN);
  ExportOptions options{.ids = !invocation.has("--no-ids")};
  try {
    if (invocation.has("--precision"))
      options.precision = config::Codec<RowFormat>::decode(invocation.one("--precision"));
  } catch (const ValueError& error) {
    detail::fail("--precision: {}", error.what());
  }
  const std::string& out = invocation.one("--out");
  const Model model(
      detail::read_model(invocation.one("MODEL"), {.join = invocation.joins()}, detail::Weights::map));
  const std::size_t before = detail::StoredModel(invocation.one("MODEL")).bytes();
  model.export_to(out, options);
  const std::size_t after = detail::StoredModel(out).bytes();
  if (invocation.has("--json")) return print_json({{"out", out}, {"bytes", after}, {"source_bytes", before}});
  print(fmt::format("{}: {}, from {}\n", detail::printable(out), detail::format_bytes(after),
                    detail::format_bytes(before)));
}

}  // namespace

Command export_command() {
  return {"export",
          "Write a small model for predict, recommend, eval and serve",
          "  holdall export run --out small --precision int8",
          {{"MODEL", Arity::required, "DIR", "A folder from `holdall train --out`"},
           {"--out", Arity::required, "DIR", "The folder to write"},
           {"--precision", Arity::optional, "KIND",
            "fp32, fp16, bf16, int8, int4 or int2 (default: the model's)"},
           {"--no-ids", Arity::flag, "", "Leave out the text of the ids, which only `holdall vectors` needs"},
           replacing_join_argument()},
          {},
          run_export};
}

}  // namespace holdall::cli
