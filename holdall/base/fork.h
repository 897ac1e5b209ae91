// Internal: telling a forked child, which has none of its parent's other threads, from the parent.
#pragma once

namespace holdall::detail {

/// How many forks lie between this process and the one that loaded Holdall.
int fork_depth();

}  // namespace holdall::detail
