// The server's side of RemoteEmbeddingTables. See docs/parameter-server.md.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/rpc/worker.h"

namespace holdall {

namespace detail {
class TableServer;
}

/// Makes a worker hold rows for trainers, which tell it the tables. It serves until the worker shuts down,
/// whatever becomes of this object.
class ParameterServer {
 public:
  /// Saves go under `folder`, and are refused without one. A worker can be a server only once.
  explicit ParameterServer(const rpc::Worker& worker, const std::filesystem::path& folder = {});

  /// Of the rows that it holds, with their optimizer state.
  std::size_t memory_bytes() const;

 private:
  std::weak_ptr<detail::TableServer> server_;
};

}  // namespace holdall
