// Internal: what the NCCL plug-in gives. Failures are thrown as Error.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "holdall/distributed/array.h"

namespace holdall::detail {

/// One call of NCCL. Without a reduction the values are bytes.
struct NcclCall {
  enum class Kind : std::uint8_t { send, receive, broadcast, reduce, all_reduce, all_gather, reduce_scatter };

  Kind kind = Kind::send;
  const void* from = nullptr;
  void* to = nullptr;
  std::size_t count = 0;
  /// Or the root. It counts within the communicator.
  int peer = 0;
  distributed::DataType dtype = distributed::DataType::uint8;
  distributed::ReduceOp op = distributed::ReduceOp::sum;
};

using CommunicatorId = std::array<std::byte, 128>;

/// No method waits for another rank. Unless it was finalized, destroying it aborts whatever it has under way.
class NcclCommunicator {
 public:
  virtual ~NcclCommunicator() = default;

  /// Whether it is connected, and the last `start` has reached the stream. Throws if it has failed.
  virtual bool is_ready() = 0;
  /// The calls advance together.
  virtual void start(std::span<const NcclCall> calls, std::uintptr_t stream) = 0;
  /// Begins an orderly end, which is complete once it is ready again.
  virtual void finalize() = 0;
};

struct NcclDriver {
  CommunicatorId (*make_id)() = nullptr;
  std::unique_ptr<NcclCommunicator> (*connect)(int device, const CommunicatorId& id, int rank,
                                               int size) = nullptr;
};

}  // namespace holdall::detail

/// What the plug-in exports. The number rises with any change to this file.
extern "C" [[gnu::visibility("default")]] void holdall_nccl_driver_2(holdall::detail::NcclDriver& driver);
