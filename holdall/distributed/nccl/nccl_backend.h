// Internal: the back end for arrays on CUDA devices.
#pragma once

#include <memory>

#include "holdall/distributed/backend.h"

namespace holdall::detail {

/// The ranks first agree on each operation through the host's back end. So NCCL gets only calls that match,
/// and it gets them in the order in which they were started. Throws ValueError if the plug-in or a GPU is
/// missing.
std::unique_ptr<Backend> make_nccl_backend();

}  // namespace holdall::detail
