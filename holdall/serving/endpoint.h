// Internal: between a protocol and the model. The gRPC plug-in needs this header and no library.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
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
  wrong_encoding = 415,
  failed = 500,
  overloaded = 503
};

struct Reply {
  Status status = Status::ok;
  std::string error;
  std::vector<float> predictions;
  std::string version;
  /// Set for a list, whose scores are the predictions.
  std::optional<std::vector<std::string>> items;
  bool is_popular = false;
  std::int64_t unknown_items = 0;
  /// Set for a model of several labels, whose predictions are `[rows, labels]`.
  std::vector<std::string> labels;
};

enum class Route : std::uint8_t { predict, recommend, similar };

/// A request to one of the routes that answer with a list.
struct ListQuery {
  /// The user, or the item.
  std::string owner;
  std::vector<std::string> history;
  std::vector<std::string> exclude;
  std::optional<std::vector<std::string>> candidates;
  std::optional<std::int64_t> k;
  bool keep_seen = false;
};

using CellViews = std::vector<std::string_view>;

/// A request's message. It is read on a core, which may be another thread. Its methods may
/// throw std::invalid_argument.
class RequestMessage {
 public:
  virtual ~RequestMessage() = default;

  virtual Route route() const = 0;
  /// What it holds of the budget. To read it takes as much again.
  virtual std::int64_t bytes() const = 0;
  /// For a list. It stops once a field has more than that many ids.
  virtual ListQuery list_query(std::size_t most_ids) = 0;
  /// For predictions, the first call of those that read.
  virtual CellViews columns() = 0;
  /// The columns that all rows share, each followed by its cell.
  virtual CellViews shared() = 0;
  /// Fills in a row's cells, in the order of `columns`, or returns false.
  virtual bool next_row(CellViews& cells) = 0;
};

class PredictionService {
 public:
  virtual ~PredictionService() = default;

  /// It destroys the message once it is read.
  virtual Reply answer_message(std::unique_ptr<RequestMessage> message) = 0;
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
  /// Past this many, a new connection takes the place of an old one.
  std::size_t most_connections = 0;
};

/// Its destructor drains it.
class Endpoint {
 public:
  virtual ~Endpoint() = default;
  virtual int port() const = 0;
};

/// Serves connections that another has accepted. Its destructor drains it.
class ConnectionTaker {
 public:
  virtual ~ConnectionTaker() = default;
  /// The descriptor does not block. It will shut the connection down, and close the descriptor.
  virtual void take(int descriptor) = 0;
};

/// Gives back what it holds of the bytes in progress.
class HeldBytes {
 public:
  explicit HeldBytes(PredictionService& service) : service_(service) {}
  ~HeldBytes() { release(); }
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;

  bool add(std::int64_t bytes) {
    if (!service_.hold_bytes(bytes)) return false;
    bytes_ += bytes;
    return true;
  }
  void release() {
    if (bytes_ != 0) service_.hold_bytes(-std::exchange(bytes_, 0));
  }
  std::int64_t bytes() const { return bytes_; }

 private:
  PredictionService& service_;
  std::int64_t bytes_ = 0;
};

/// A client that has kept the server waiting for this long gives way to others that need its room.
inline constexpr std::chrono::seconds kStalledAfter{1};

inline constexpr const char* kTooManyBytes =
    "the server is overloaded: the requests in progress fill serve.max_buffered_bytes";
inline constexpr const char* kNoToken =
    "the token is missing or wrong; send it as \"Authorization: Bearer TOKEN\"";

}  // namespace holdall::detail

/// Null if it cannot start. The number rises with any change to its headers.
extern "C" [[gnu::visibility("default")]] holdall::detail::ConnectionTaker* holdall_grpc_endpoint_4(
    holdall::detail::PredictionService& service, const holdall::detail::EndpointRequest& request);
