// Internal: where a job's ranks meet, and what tells them from another job's.
#pragma once

#include <string>

namespace holdall::detail {

struct RendezvousAddress {
  std::string host;
  int port = 0;
};

/// From "tcp://HOST:PORT", or for "env://" from the launcher's variables.
RendezvousAddress rendezvous_address(const std::string& init_method, int world_size);

/// The launcher's name for the job, as one word. It is empty if there is none, or if that rank and size are
/// not the launcher's, as the ranks may then come from several of its jobs.
std::string job_id(int rank, int world_size);

}  // namespace holdall::detail
