// Internal: listening for HTTP. A few event loops of Boost.Asio move the bytes of all connections.
#pragma once

#include "holdall/serving/predictor.h"

namespace holdall::detail {

std::unique_ptr<Endpoint> serve_http(Predictor& predictor, const EndpointRequest& request);

}  // namespace holdall::detail
