// Internal: from the paths that a user gives to the files that are read.
#pragma once

#include <span>

#include "holdall/data/options.h"

namespace holdall::detail {

inline constexpr const char* kStandardInput = "-";

/// Puts a folder's files in its place, and a pattern's matches. docs/data.md has the rules.
Paths expand_paths(std::span<const std::filesystem::path> paths);

}  // namespace holdall::detail
