// Internal to the MPI plug-in: what its messages and its collectives share.
#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <mutex>
#include <stdexcept>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

/// Any call into MPI advances all requests. Once one is given up, whose bytes may be gone, no call may
/// follow.
inline std::atomic<bool> is_mpi_halted = false;
/// Held for each call that does not block. MPI's own locks may spin, on a core that their holder needs.
inline std::mutex mpi_mutex;

inline void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw std::runtime_error(text.data());
}

inline bool is_mpi_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

inline void check_mpi_is_usable() {
  if (is_mpi_finalized())
    throw std::runtime_error("MPI was finalized before the process group was destroyed");
  if (is_mpi_halted) throw std::runtime_error("MPI has stopped, as the job has failed");
}

template <class Call>
void call_mpi(const Call& call) {
  const std::scoped_lock lock(mpi_mutex);
  check_mpi_is_usable();
  check_mpi(call());
}

inline bool test_request(MPI_Request& request) {
  int is_done = 1;
  if (request != MPI_REQUEST_NULL) call_mpi([&] { return MPI_Test(&request, &is_done, MPI_STATUS_IGNORE); });
  return is_done != 0;
}

/// MPI's collectives among some of the ranks of `job`. They end when `is_closed` is set.
std::unique_ptr<Communicator> make_mpi_communicator(MPI_Comm job, const std::vector<int>& members,
                                                    std::uint64_t context,
                                                    std::shared_ptr<const std::atomic<bool>> is_closed);

}  // namespace holdall::detail
