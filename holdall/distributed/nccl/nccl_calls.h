// Internal: a collective as calls of NCCL.
#pragma once

#include <vector>

#include "holdall/distributed/collectives/collective.h"
#include "holdall/distributed/nccl/nccl_driver.h"

namespace holdall::detail {

/// Throws ValueError for a reduction that NCCL lacks.
void check_nccl_supports(const Collective& call);

/// Whether its list is one array of equal parts, as NCCL's all-gather and reduce-scatter need.
bool has_even_parts(const Collective& call);

/// `are_all_even` tells whether that holds on every rank. Calls that would move nothing are left out.
std::vector<NcclCall> nccl_calls_for(const Collective& call, int rank, int ranks, bool are_all_even);

}  // namespace holdall::detail
