#include "holdall/distributed/launch/launch.h"

#include "cli/command.h"
#include "holdall/base/fail.h"

namespace holdall::cli {
namespace {

void run_launch(Invocation& invocation) {
  std::vector<std::string> command = invocation.all("COMMAND");
  if (command.empty())
    detail::fail("name a program after `--`, as in `holdall launch -n 2 -- holdall train data.csv`");
  // The ranks then run this very release, also if it is not on the path.
  if (command.front() == "holdall") command.front() = std::filesystem::read_symlink("/proc/self/exe");
  invocation.exit_status =
      detail::launch(command, {.ranks = invocation.number("-n", 1, 256),
                               .port = invocation.has("--port") ? invocation.number("--port", 1, 65535) : 0,
                               .binds = !invocation.has("--no-bind"),
                               .keeps_going = invocation.has("--keep-going")});
}

}  // namespace

Command launch_command() {
  return {"launch",
          "Start ranks of a program on this machine",
          "  holdall launch -n 4 -- holdall train clicks.csv --out run\n"
          "  holdall launch -n 2 -- python examples/pipeline.py",
          {{"-n", Arity::required, "N", "How many ranks to start of the program after `--`"},
           {"--port", Arity::optional, "PORT", "Where they meet (default: a free port)"},
           {"--no-bind", Arity::flag, "", "Let every rank run on all cores, not on its own share of them"},
           {"--keep-going", Arity::flag, "", "If a rank fails, let the others run on"}},
          {},
          run_launch,
          true};
}

}  // namespace holdall::cli
