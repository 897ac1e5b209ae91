// Internal: between a protocol and the model. The gRPC plug-in needs this header and no library.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/model/serve_options.h"
#include "holdall/rpc/credentials.h"

namespace holdall::detail {

/// HTTP's numbers, by which the metrics count for both protocols.
enum class Status : std::uint16_t {
  ok = 200,
  bad_request = 400,
  unauthorised = 401,
  not_found = 404,
  wrong_method = 405,
  too_slow = 408,
  no_length = 411,
  too_large = 413,
  failed = 500,
  overloaded = 503
};

struct Reply {
  Status status = Status::ok;
  std::string error;
  std::vector<float> predictions;
  std::string version;
};

using CellViews = std::vector<std::string_view>;

class PredictionService {
 public:
  virtual ~PredictionService() = default;

  /// `next_row` fills in a row's cells, in the order of `columns`, or returns false. It may throw
  /// std::invalid_argument.
  virtual Reply predict_cells(const CellViews& columns, const std::function<bool(CellViews&)>& next_row) = 0;
  virtual std::string version() const = 0;
  /// Counts the bytes of requests in progress: more, or with a negative number fewer. False if too many.
  virtual bool hold_bytes(std::int64_t bytes) = 0;
  virtual void count_request(std::string_view protocol, Status status,
                             std::chrono::steady_clock::time_point start) = 0;
};

struct EndpointRequest {
  std::string host;
  int port = 0;
  ServeOptions options;
  Credentials credentials;
};

/// Its destructor drains it.
class Endpoint {
 public:
  virtual ~Endpoint() = default;
  virtual int port() const = 0;
};

/// Gives back what it holds of the bytes in progress.
class HeldBytes {
 public:
  explicit HeldBytes(PredictionService& service) : service_(service) {}
  ~HeldBytes() { service_.hold_bytes(-bytes_); }
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;

  bool add(std::int64_t bytes) {
    if (!service_.hold_bytes(bytes)) return false;
    bytes_ += bytes;
    return true;
  }

 private:
  PredictionService& service_;
  std::int64_t bytes_ = 0;
};

inline constexpr const char* kTooManyBytes =
    "the server is overloaded: the requests in progress fill serve.max_buffered_bytes";
inline constexpr const char* kNoToken =
    "the token is missing or wrong; send it as \"Authorization: Bearer TOKEN\"";

}  // namespace holdall::detail

/// Null if it cannot listen. The number rises with any change to its headers.
extern "C" [[gnu::visibility("default")]] holdall::detail::Endpoint* holdall_grpc_endpoint_1(
    holdall::detail::PredictionService& service, const holdall::detail::EndpointRequest& request);
