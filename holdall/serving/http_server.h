// Internal: listening for HTTP. One thread moves the bytes of all connections, with Boost.Asio.
#pragma once

#include "holdall/serving/predictor.h"

namespace holdall::detail {

std::unique_ptr<Endpoint> serve_http(Predictor& predictor, const EndpointRequest& request);

}  // namespace holdall::detail
