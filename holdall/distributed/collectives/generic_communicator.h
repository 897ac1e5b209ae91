// Internal: collectives for a back end that only moves bytes.
#pragma once

#include <memory>
#include <vector>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

class ProgressEngine;

/// Each part goes straight to the rank that needs it, and a root combines the values of a reduction.
std::unique_ptr<Communicator> make_generic_communicator(std::shared_ptr<ProgressEngine> progress,
                                                        std::shared_ptr<const std::vector<int>> members,
                                                        int rank, std::uint64_t context);

}  // namespace holdall::detail
