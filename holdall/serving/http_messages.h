// Internal: HTTP/1's requests from bytes, and its replies as bytes. Boost.Beast parses and writes.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "holdall/serving/endpoint.h"

namespace holdall::detail {

inline constexpr std::size_t kMostHeadBytes = std::size_t{32} << 10;

/// What the server needs of a request's line and headers.
struct HttpHead {
  std::string method;
  /// Without the query.
  std::string path;
  std::string authorization;
  /// In lower case.
  std::string content_encoding;
  /// It has one Content-Length, or else is chunked.
  bool has_length = false;
  bool has_body = false;
  bool expects_continue = false;
  bool keeps_alive = false;
  bool is_version_1_0 = false;
};

struct HttpReply {
  Status status = Status::ok;
  std::vector<std::pair<const char*, std::string>> headers;
  std::string body;
};

/// Reads one request as its bytes come. Its methods take what they can use off the front of `bytes`, and
/// return whether that part is complete. They throw Refusal.
class HttpParser {
 public:
  explicit HttpParser(std::int64_t max_body_bytes);
  ~HttpParser();

  bool read_head(std::string_view& bytes, HttpHead& head);
  /// Refuses a body that is announced as too large. The body will have room for `padding` bytes more.
  void begin_body(std::size_t padding);
  bool read_body(std::string_view& bytes);
  std::string& body();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// The bytes that answer `request`, which may be blank if it could not be read.
std::string write_http_reply(const HttpReply& reply, const HttpHead& request, bool keeps_alive);

[[noreturn]] void refuse_large_body(std::int64_t max_body_bytes);

inline constexpr std::string_view kHttpContinue = "HTTP/1.1 100 Continue\r\n\r\n";
inline constexpr const char* kNoLength =
    "the request needs one Content-Length, or else chunked Transfer-Encoding";

}  // namespace holdall::detail
