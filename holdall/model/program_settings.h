// Internal: the whole config tree, which the command and the Python package share.
#pragma once

#include <string>

#include "holdall/config/config.h"
#include "holdall/model/recommender.h"
#include "holdall/model/serve_options.h"
#include "holdall/model/server_options.h"
#include "holdall/rpc/security.h"

namespace holdall::detail {

struct ProgramSettings : Settings {
  distributed::GroupOptions distributed;
  ServerOptions servers;
  SearchSettings search;
  ServeOptions serve;
  rpc::Security security;
  int threads = 0;
  std::string instruction_set = "auto";
};

void describe(config::Fields& fields, ProgramSettings& settings);

/// Reads the variables that start with HOLDALL_, and warns of those that mean nothing.
void load_environment(config::ConfigBase& config);

/// Throws ValueError for a device or an instruction set that this machine lacks.
void check_for_process(const ProgramSettings& settings);
/// Applies the settings that hold for the whole process.
void apply_to_process(const ProgramSettings& settings);

/// The model's way of reading files, with whatever the user set in `config`.
ReadOptions read_options_for(const Model& model, const config::ConfigBase& config);

}  // namespace holdall::detail
