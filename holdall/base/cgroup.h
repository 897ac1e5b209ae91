// Internal: the limits that a container, a scheduler or systemd has put on this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace holdall::detail {

// Each takes in the process's control group and all those above it, of version 1 or 2, and is
// unset where there is no limit or none can be read. `root` is the folder that holds proc/ and sys/.

/// The cores whose time the process may use, rounded up.
std::optional<std::int64_t> cgroup_quota_cores(const std::filesystem::path& root = "/");

/// The bytes past which the process is killed or throttled.
std::optional<std::int64_t> cgroup_memory_limit(const std::filesystem::path& root = "/");

}  // namespace holdall::detail
