// Internal.
#pragma once

#include "holdall/base/error.h"
#include "holdall/serving/endpoint.h"

namespace holdall::detail {

/// A request that is not the client's mistake alone. Those are ValueError.
struct Refusal : Error {
  Refusal(Status its_status, const std::string& text) : Error(text), status(its_status) {}

  Status status;
};

}  // namespace holdall::detail
