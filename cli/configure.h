// Filling the config tree from file, environment and flags.
#pragma once

namespace holdall::cli {

struct Command;
struct Invocation;

/// Fills `invocation.config`, and applies the settings that hold for the whole process.
void configure(const Command& command, Invocation& invocation);

}  // namespace holdall::cli
