// Internal: saving a model in a folder, whole or not at all. With several ranks these are collectives.
#pragma once

#include <filesystem>
#include <functional>

#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// Writes a model's files into the empty folder that it is given.
using WriteFiles = std::function<void(const std::filesystem::path&)>;

/// For a run, which holds the folder's lock.
void commit_model(const distributed::ProcessGroup& group, const std::filesystem::path& folder,
                  const WriteFiles& write);

/// For anyone else. It refuses a folder that holds an unfinished run. Without `write`, it only checks.
void save_model(const distributed::ProcessGroup& group, const std::filesystem::path& folder,
                const WriteFiles& write);

}  // namespace holdall::detail
