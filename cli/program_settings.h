// The command's config tree, and filling it from file, environment and flags.
#pragma once

#include <string>

#include "holdall/config/config.h"
#include "holdall/model/model.h"

namespace holdall::cli {

struct ProgramSettings : Settings {
  int threads = 0;
  std::string device = "cpu";
  std::string instruction_set = "auto";
};

void describe(config::Fields& fields, ProgramSettings& settings);

struct Command;
struct Invocation;

/// Fills `invocation.config`, and applies the settings that hold for the whole process.
void configure(const Command& command, Invocation& invocation);

/// The model's way of reading files, with whatever the user set for this command.
ReadOptions read_options_for(const Model& model, const config::ConfigBase& config);

}  // namespace holdall::cli
