#include "holdall/report/report.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/output.h"
#include "holdall/base/text.h"

namespace holdall::cli {
namespace {

void run_report(Invocation& invocation) {
  const std::string path = write_report(invocation.one("DIR"));
  if (invocation.has("--json")) return print_json({{"report", path}});
  print(detail::printable(path) + '\n');
}

}  // namespace

Command report_command() {
  return {"report",
          "Write a page about a training run, as DIR/report.html",
          "  holdall train clicks.csv --out run && holdall report run",
          {{"DIR", Arity::required, "DIR", "A model's folder"}},
          {},
          run_report};
}

}  // namespace holdall::cli
