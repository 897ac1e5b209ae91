// Internal: the settings of training with parameter servers.
#pragma once

#include "holdall/sharding/remote_tables.h"

namespace holdall::detail {

enum class ServerBackend : std::uint8_t { process_group, grpc };

constexpr auto enum_names(ServerBackend) {
  return std::to_array<std::string_view>({"process_group", "grpc"});
}

struct ServerOptions {
  int count = 0;
  UpdateMode mode = UpdateMode::sync;
  std::optional<int> staleness;
  ServerBackend backend = ServerBackend::process_group;
  double peer_timeout = 30;

  bool operator==(const ServerOptions&) const = default;
};

void describe(config::Fields& fields, ServerOptions& options);

}  // namespace holdall::detail
