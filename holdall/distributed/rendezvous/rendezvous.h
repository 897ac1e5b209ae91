// Internal: ranks meeting at rank 0, over TCP.
#pragma once

#include "holdall/distributed/transport.h"

namespace holdall::detail {

inline constexpr const char* kTokenVariable = "HOLDALL_TOKEN";

/// Empty if there is none.
std::string token_from_environment();

/// Returns once all ranks have come. Rank 0's port is free again by then, and a meeting file is gone.
/// `address`, unless empty, is where the others reach this rank. All ranks must have the same token.
std::unique_ptr<distributed::Rendezvous> meet(const distributed::BackendRequest& request,
                                              const std::string& address, std::string token);

}  // namespace holdall::detail
