// Running a command as one rank of several.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/command.h"

namespace holdall::cli {

/// Sets `invocation.group`, which is this process alone unless a launcher started it.
void join_job(Invocation& invocation);

/// A command that prints rows must join the job, or each row would come once for each rank. Any other may
/// well be run by one rank alone, so it joins only for a model in shards, or if a setting asks for it.
enum class Joining : std::uint8_t { always, on_demand };

/// Joins the job and spreads MODEL over it. Ranks that were given different files each work alone. An export
/// is not spread, so only the first rank gets one.
std::optional<Model> load_in_job(Invocation& invocation, Joining joining = Joining::always);

/// Such as "[rank 1] ", or nothing for a process that is alone.
std::string log_prefix();

}  // namespace holdall::cli
