// RPC's back ends. Those of process groups are another registry, in distributed/backends.h.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "holdall/rpc/agent.h"

namespace holdall::detail {
struct RpcBackends;
}

namespace holdall::rpc {

/// A member of the registry. It stays the same when others are registered.
class BackendType {
 public:
  /// On a process group: the one in the options, or else a new one on Gloo. It trusts its network.
  static const BackendType PROCESS_GROUP;
  /// On gRPC, with a shared token and TLS.
  static const BackendType GRPC;

  /// Throws ValueError if there is none.
  static BackendType named(const std::string& name);
  /// In the order of registration.
  static std::vector<BackendType> members();

  std::string name() const;
  /// Such as "BackendType.GRPC".
  std::string to_string() const { return "BackendType." + name(); }
  bool operator==(const BackendType&) const = default;

 private:
  friend struct detail::RpcBackends;
  constexpr explicit BackendType(std::size_t index) : index_(index) {}

  std::size_t index_;
};

inline constexpr BackendType BackendType::PROCESS_GROUP{0};
inline constexpr BackendType BackendType::GRPC{1};

std::ostream& operator<<(std::ostream& stream, BackendType backend);

namespace backend_registry {

using OptionsHandler = std::function<AgentOptions(double rpc_timeout, const std::string& init_method)>;
using InitHandler = std::function<std::unique_ptr<Agent>(Store& store, const std::string& name, int rank,
                                                         int world_size, const AgentOptions& options)>;

/// Returns the new member. Throws Error if the name is taken.
BackendType register_backend(const std::string& backend_name,
                             OptionsHandler construct_rpc_backend_options_handler,
                             InitHandler init_backend_handler);
bool backend_registered(const std::string& backend_name);

/// These two call the member's handlers.
AgentOptions construct_rpc_backend_options(BackendType backend, double rpc_timeout = 60,
                                           const std::string& init_method = "env://");
std::unique_ptr<Agent> init_backend(BackendType backend, Store& store, const std::string& name, int rank,
                                    int world_size, const AgentOptions& options);

}  // namespace backend_registry
}  // namespace holdall::rpc
