// Internal: the ranks that share this machine.
#pragma once

#include <optional>

namespace holdall::detail {

/// Unset if the launcher does not tell. Throws as `rank_from_environment` does.
std::optional<int> local_world_size();

}  // namespace holdall::detail
