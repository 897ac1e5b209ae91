// Internal: the whole config tree, which the command and the Python package share.
#pragma once

#include <string>

#include "holdall/config/config.h"
#include "holdall/model/model.h"

namespace holdall::detail {

struct ProgramSettings : Settings {
  distributed::GroupOptions distributed;
  int threads = 0;
  std::string device = "cpu";
  std::string instruction_set = "auto";
};

void describe(config::Fields& fields, ProgramSettings& settings);

/// Throws ValueError for a device or an instruction set that this machine lacks.
void check_for_process(const ProgramSettings& settings);
/// Applies the settings that hold for the whole process.
void apply_to_process(const ProgramSettings& settings);

/// The model's way of reading files, with whatever the user set in `config`.
ReadOptions read_options_for(const Model& model, const config::ConfigBase& config);

}  // namespace holdall::detail
