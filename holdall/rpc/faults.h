// Internal: exceptions as data, and back.
#pragma once

#include <exception>

#include "holdall/rpc/remote_failure.h"
#include "holdall/rpc/value.h"

namespace holdall::detail {

rpc::List fault_fields(const std::exception_ptr& error);
std::exception_ptr fault_from(const rpc::List& fields, const rpc::WorkerInfo& worker);

}  // namespace holdall::detail
