#pragma once

namespace holdall {

inline constexpr int kMaxThreads = 1024;

/// Sets how many threads Holdall uses, for the whole process. 0 restores the default: OMP_NUM_THREADS,
/// or else the cores that the process may use. No result depends on the count.
void set_num_threads(int threads);

/// In a forked child this is 1, because OpenMP's threads do not survive a fork.
int get_num_threads();

}  // namespace holdall
