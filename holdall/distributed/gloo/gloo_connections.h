// Internal to the Gloo plug-in: what its messages and its collectives share.
#pragma once

#include <gloo/transport/context.h>

#include <condition_variable>
#include <mutex>
#include <set>

#include "holdall/distributed/native_transport.h"

namespace holdall::detail {

/// This rank's connections to all others.
struct GlooConnections {
  /// Ends the waits of collectives, now and later.
  void interrupt() {
    const std::scoped_lock lock(mutex);
    is_interrupted = true;
    for (gloo::transport::UnboundBuffer* buffer : awaited) {
      buffer->abortWaitRecv();
      buffer->abortWaitSend();
    }
    interrupted.notify_all();
  }

  std::shared_ptr<gloo::transport::Context> context;
  std::mutex mutex;
  std::set<gloo::transport::UnboundBuffer*> awaited;
  bool is_interrupted = false;
  std::condition_variable interrupted;
};

/// Waits for one of the buffer's sends or receives. False if the wait was aborted.
inline bool await_buffer(gloo::transport::UnboundBuffer& buffer, bool is_send,
                         std::chrono::milliseconds limit) {
  const auto wait = [&] { return is_send ? buffer.waitSend(limit) : buffer.waitRecv(limit); };
  try {
    return wait();
  } catch (const std::exception&) {
    // If the connection closes right after a transfer, Gloo reports that first and the completion second.
    return wait();
  }
}

/// Gloo's collectives among some of the ranks, on the job's connections.
std::unique_ptr<Communicator> make_gloo_communicator(std::shared_ptr<GlooConnections> connections,
                                                     const std::vector<int>& members, std::uint64_t context);

}  // namespace holdall::detail
