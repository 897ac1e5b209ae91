// Internal: listening on gRPC's behalf. Its own listener takes connections until the process has no
// descriptor left, and then stops for good.
#pragma once

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

/// The taker has one, and the gate keeps another, by which it can end the connection.
inline constexpr std::size_t kDescriptorsOfGatedConnection = 2;

/// Past the request's `most_connections`, it ends those that have been silent for the longest.
std::unique_ptr<Endpoint> listen_for(std::unique_ptr<ConnectionTaker> taker, const EndpointRequest& request);

}  // namespace holdall::detail
