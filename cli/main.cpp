#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>

#include "cli/command.h"
#include "cli/configure.h"
#include "cli/job.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/base/version.h"

namespace holdall::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

Command with_common_arguments(Command command) {
  if (command.runs_a_program) return command;
  command.arguments.insert(
      command.arguments.end(),
      {{"--config", Arity::repeated, "FILE", "Read settings from a TOML file"},
       {"--set", Arity::repeated, "KEY=VALUE", "Change one setting; `holdall config` lists them"},
       {"--threads", Arity::optional, "N", "How many threads to use (default: all cores)", "threads"},
       {"--device", Arity::optional, "D", "Where the tables lie: cpu (default), cuda, opencl, xpu or auto",
        "device"},
       {"--json", Arity::flag, "", "Print the result as one JSON object"}});
  return command;
}

void add_argument(CLI::App& app, const Argument& argument) {
  if (argument.arity == Arity::flag) {
    app.add_flag(argument.name, argument.help)->disable_flag_override();
    return;
  }
  CLI::Option* option = app.add_option(argument.name, argument.help)->type_name(argument.value_name);
  option->required(argument.arity == Arity::required || argument.arity == Arity::at_least_one);
  if (argument.arity != Arity::repeated && argument.arity != Arity::at_least_one) return;
  option->take_all();
  if (!argument.name.starts_with("--")) option->expected(1, -1)->allow_extra_args();
}

int report(std::string_view message, int status) {
  std::fputs((log_prefix() + "holdall: error: " + detail::printable(message) + '\n').c_str(), stderr);
  return status;
}

// Suggests the nearest name for the first word that the parser did not know.
std::string usage_error(const CLI::ParseError& error, const CLI::App& app,
                        const std::vector<Command>& commands) {
  const auto chosen = app.get_subcommands();
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (chosen.empty()) names.push_back(command.name);
    if (chosen.empty() || chosen.front()->get_name() != command.name) continue;
    for (const Argument& argument : command.arguments) names.push_back(argument.name);
  }
  const std::string help =
      chosen.empty() ? "holdall --help" : "holdall " + chosen.front()->get_name() + " --help";
  const std::vector<std::string> unknown = app.remaining(true);
  if (unknown.empty()) return std::string(error.what()) + "; see `" + help + '`';
  const bool is_launch = !chosen.empty() && chosen.front()->get_name() == launch_command().name;
  const std::string hint =
      is_launch ? "; put `--` before the program" : detail::suggestion(unknown.front(), names);
  return (chosen.empty() ? "unknown command " : "unexpected argument ") + detail::quote(unknown.front()) +
         (hint.empty() ? "; see `" + help + '`' : hint);
}

// `train a.csv --test b*.csv` must not train on all test files but the first.
void refuse_stray_files(const CLI::App& parsed) {
  int runs = 0;
  std::string after;
  const CLI::Option* previous = nullptr;
  for (const CLI::Option* option : parsed.parse_order()) {
    if (option->get_name() == "DATA" && option != previous) {
      ++runs;
      if (previous != nullptr && (previous->get_name() == "--valid" || previous->get_name() == "--test"))
        after = previous->get_name();
    }
    previous = option;
  }
  if (runs > 1 && !after.empty()) {
    throw ValueError(after + " takes one file, and more follow it; repeat " + after +
                     " for each, and keep the training files together");
  }
}

// The log's handler points at an invocation, and other threads may still log when that has gone.
struct LogHandlerReset {
  ~LogHandlerReset() { set_log_handler({}); }
};

int run(const Command& command, const CLI::App& parsed, std::span<char*> program) {
  refuse_stray_files(parsed);
  const LogHandlerReset reset;
  Invocation invocation;
  for (const Argument& argument : command.arguments) {
    invocation.arguments[argument.name] = parsed.get_option(argument.name)->results();
  }
  invocation.arguments["COMMAND"].assign(program.begin(), program.end());
  set_log_handler([&](LogLevel level, std::string_view message) {
    std::string text(message);
    invocation.progress.print(
        level == LogLevel::warning ? text.insert(log_prefix().size(), "holdall: warning: ") : text);
  });
  if (!command.runs_a_program) configure(command, invocation);
  try {
    command.run(invocation);
  } catch (const std::exception& error) {
    invocation.group.abort(error.what());
    throw;
  }
  invocation.group.destroy();
  return invocation.exit_status;
}

int parse_and_run(int argc, char** argv) {
  std::vector<Command> commands;
  for (const auto make :
       {train_command, eval_command, predict_command, recommend_command, similar_command, export_command,
        vectors_command, serve_command, inspect_command, generate_command, bench_command, report_command,
        plan_command, launch_command, config_command, devices_command}) {
    commands.push_back(with_common_arguments(make()));
  }
  CLI::App app("Holdall trains click and rating models on sparse embedding tables.", "holdall");
  app.set_version_flag("--version", "holdall " + std::string(version()));
  app.get_formatter()->column_width(28);
  app.require_subcommand(1);
  for (const Command& command : commands) {
    CLI::App* subcommand =
        app.add_subcommand(command.name, command.summary)->footer("Examples:\n" + command.examples);
    for (const Argument& argument : command.arguments) add_argument(*subcommand, argument);
  }
  app.footer("Start with `holdall train data.csv --out run`. Each command has its own --help.");
  if (argc == 1) {
    std::fputs(app.help().c_str(), stderr);
    return kBadInput;
  }
  // The parser would read a program's words as lists or options.
  const std::span words(argv, argc);
  const auto dashes =
      words[1] == launch_command().name ? std::ranges::find(words, std::string_view("--")) : words.end();
  try {
    app.parse(static_cast<int>(dashes - words.begin()), argv);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error)
                                      : report(usage_error(error, app, commands), kBadInput);
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name))
      return run(command, *app.get_subcommand(command.name),
                 {dashes == words.end() ? dashes : dashes + 1, words.end()});
  }
  return 0;
}

bool is_bad_path(int error_number) {
  return error_number == ENOENT || error_number == EISDIR || error_number == ENOTDIR ||
         error_number == EACCES || error_number == ENAMETOOLONG;
}

}  // namespace
}  // namespace holdall::cli

int main(int argc, char** argv) {
  using namespace holdall::cli;
  // Left to itself, the allocator starts with such low limits that each block of rows gets new pages. It then
  // raises them until it keeps up to 64 MiB for each thread.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
  try {
    return parse_and_run(argc, argv);
  } catch (const holdall::ValueError& error) {
    return report(error.what(), kBadInput);
  } catch (const holdall::IoError& error) {
    return report(error.what(), is_bad_path(error.error_number()) ? kBadInput : kFailure);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}
