// How a command describes itself. Only main.cpp sees the argument parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/progress_bar.h"
#include "holdall/model/program_settings.h"

namespace holdall::cli {

enum class Arity : std::uint8_t { flag, optional, required, repeated, at_least_one };

struct Argument {
  /// `--name` for an option, or `NAME` for a positional argument.
  std::string name;
  Arity arity = Arity::optional;
  std::string value_name;
  std::string help;
  /// The config key that the option sets, if any.
  std::string key;
};

/// One run of a command.
struct Invocation {
  bool has(const std::string& name) const { return !arguments.at(name).empty(); }
  const std::vector<std::string>& all(const std::string& name) const { return arguments.at(name); }
  const std::string& one(const std::string& name) const { return arguments.at(name).front(); }
  /// Throws ValueError unless it is a whole number in this range.
  int number(const std::string& name, int lowest, int highest) const;
  Paths paths(const std::string& name) const { return {all(name).begin(), all(name).end()}; }
  std::vector<JoinFile> joins() const;
  /// From `-k`.
  int list_length() const { return has("-k") ? number("-k", 1, 1'000'000'000) : kDefaultListLength; }

  std::map<std::string, std::vector<std::string>> arguments;
  config::Config<detail::ProgramSettings> config;
  ProgressBar progress;
  /// This process alone, until the command joins a job.
  distributed::ProcessGroup group;
  int exit_status = 0;
};

struct Command {
  std::string name;
  std::string summary;
  /// Ends the command's help.
  std::string examples;
  std::vector<Argument> arguments;
  /// The config keys and sections that affect it. `--set` refuses the others.
  std::vector<std::string> keys;
  void (*run)(Invocation&) = nullptr;
  /// It has no settings, and gets the words after `--` as COMMAND.
  bool runs_a_program = false;
};

/// `--label`, `--ignore` and the other options that say what the columns are.
std::vector<Argument> column_arguments();
/// `--join`, for the commands that load a model.
Argument replacing_join_argument();

Command train_command();
Command eval_command();
Command predict_command();
Command recommend_command();
Command similar_command();
Command export_command();
Command vectors_command();
Command serve_command();
Command inspect_command();
Command generate_command();
Command bench_command();
Command report_command();
Command plan_command();
Command launch_command();
Command config_command();
Command devices_command();

}  // namespace holdall::cli
