#pragma once

#include <cstdint>

namespace holdall {

namespace config {
class Fields;
}

/// The limits of a model server. Times are in seconds.
struct ServeOptions {
  std::int64_t max_request_bytes = std::int64_t{16} << 20;
  std::int64_t max_request_rows = 65536;
  /// Beyond these three, requests are refused as overload.
  std::int64_t max_queued_rows = 262144;
  /// For bodies, what they grow to while they are read, and replies.
  std::int64_t max_buffered_bytes = std::int64_t{256} << 20;
  /// Requests in progress, for each protocol. Idle and slow connections give way to others.
  int max_connections = 512;
  /// How long a request waits for others to join its batch. Those that come while the cores are busy do
  /// anyway.
  double batch_wait = 0;
  /// For a request to arrive, and for its reply to leave.
  double request_timeout = 30;
  double idle_timeout = 60;
  /// How often it looks whether the model's folder was replaced; 0 means never.
  double watch_interval = 1;
  /// How long it goes on answering the requests that it has, once it is stopped.
  double drain_timeout = 30;

  bool operator==(const ServeOptions&) const = default;
};

void describe(config::Fields& fields, ServeOptions& options);

}  // namespace holdall
