// Internal: listening for HTTP, with a thread for each connection.
#pragma once

#include "holdall/serving/predictor.h"

namespace holdall::detail {

std::unique_ptr<Endpoint> serve_http(Predictor& predictor, const EndpointRequest& request);

}  // namespace holdall::detail
