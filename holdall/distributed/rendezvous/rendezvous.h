// Internal: ranks meeting at rank 0, over TCP.
#pragma once

#include "holdall/distributed/transport.h"

namespace holdall::detail {

struct MeetingPlace {
  std::string host;
  int port = 0;
};

/// From "tcp://HOST:PORT", or for "env://" from the launcher's variables.
MeetingPlace meeting_place(const std::string& init_method, int world_size);

/// Returns once all ranks have come. Rank 0's port is free again by then, and a meeting file is gone.
/// `address`, unless empty, is where the others reach this rank.
std::unique_ptr<distributed::Rendezvous> meet(const distributed::BackendRequest& request,
                                              const std::string& address);

}  // namespace holdall::detail
