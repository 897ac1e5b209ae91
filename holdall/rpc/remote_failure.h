#pragma once

#include <string>

#include "holdall/rpc/rref.h"

namespace holdall::rpc {

/// What a function threw on another worker. The exception derives from this, and from Holdall's error of
/// that type, or else from `Error`.
struct RemoteFailure {
  virtual ~RemoteFailure() = default;

  /// Such as "ValueError", or "module.Class" for Python's others.
  std::string type;
  std::string message;
  /// Empty for C++.
  std::string traceback;
  /// For an IoError or an OSError.
  int error_number = 0;
  WorkerInfo worker;
};

}  // namespace holdall::rpc
