#include "holdall/serving/http_messages.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/beast/http/fields.hpp>
#include <boost/beast/http/parser.hpp>

#include "holdall/base/text.h"
#include "holdall/serving/refusal.h"

namespace holdall::detail {
namespace {

namespace http = boost::beast::http;

constexpr std::size_t kMostHeaderBytes = std::size_t{8} << 10;
// A parsed header takes far more memory than a short one's text.
constexpr std::ptrdiff_t kMostHeaders = 256;

constexpr std::size_t kFirstBodyRoom = std::size_t{128} << 10;

// Room takes no memory until it is written to, as long as a few bytes cannot bring in a huge page.
void make_room(std::string& text, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  // A string's own growth could overshoot.
  std::string larger;
  larger.reserve(bytes);
  if (bytes >= kHugePage) {
    const std::size_t lead = reinterpret_cast<std::uintptr_t>(larger.data()) % getpagesize();
    madvise(larger.data() - lead, lead + bytes, MADV_NOHUGEPAGE);
  }
  text.swap(larger.append(text));
}

// Beast's own string body takes room for all that a client announces, at once. This one waits until the
// client has sent some. It then grows in one step, as the allocator would keep what smaller steps leave
// behind.
struct GrowingBody {
  // NOLINTBEGIN(readability-identifier-naming): Beast's names
  struct value_type {
    std::string text;
    /// It never needs more room than this.
    std::size_t most = 0;
    std::size_t padding = 0;
  };

  struct reader {
    template <class Head>
    reader(Head&, value_type& its_body) : body(its_body) {}

    static void init(const boost::optional<std::uint64_t>&, boost::beast::error_code& error) { error = {}; }
    std::size_t put(boost::asio::const_buffer bytes, boost::beast::error_code& error) {
      error = {};
      const std::size_t size = body.text.size() + bytes.size();
      if (size + body.padding > body.text.capacity())
        make_room(body.text,
                  std::min(size <= kFirstBodyRoom ? kFirstBodyRoom : body.most, body.most) + body.padding);
      body.text.append(static_cast<const char*>(bytes.data()), bytes.size());
      return bytes.size();
    }
    static void finish(boost::beast::error_code& error) { error = {}; }

    value_type& body;
  };
  // NOLINTEND(readability-identifier-naming)
};

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

[[noreturn]] void refuse_head() {
  throw Refusal(Status::bad_request, "the request line or the headers are malformed, or too long");
}

// To the parser, a length of more than 64 bits is as bad as one that is no number. It stops at that header.
bool starts_with_huge_length(std::string_view rest) {
  std::string_view value = rest.substr(0, rest.find('\r'));
  value.remove_prefix(std::min(value.find_first_not_of(" \t", value.find(':') + 1), value.size()));
  return value.size() >= 20 && value.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

struct HttpParser::Parts {
  /// An error other than the need for more bytes.
  boost::beast::error_code put(std::string_view& bytes, std::size_t most) {
    boost::beast::error_code error;
    try {
      bytes.remove_prefix(parser.put(boost::asio::buffer(bytes.data(), std::min(bytes.size(), most)), error));
    } catch (const std::length_error&) {
      refuse_head();
    }
    return error == http::error::need_more ? boost::beast::error_code() : error;
  }

  std::int64_t max_body_bytes = 0;
  std::size_t head_bytes = 0;
  http::request_parser<GrowingBody> parser;
};

HttpParser::HttpParser(std::int64_t max_body_bytes) : parts_(std::make_unique<Parts>()) {
  parts_->max_body_bytes = max_body_bytes;
  parts_->parser.header_limit(kMostHeadBytes);
  // The token and the route are checked before the length.
  parts_->parser.body_limit(UINT64_MAX);
}

HttpParser::~HttpParser() = default;

bool HttpParser::read_head(std::string_view& bytes, HttpHead& head) {
  auto& parser = parts_->parser;
  const std::size_t given = bytes.size();
  const auto error = parts_->put(bytes, kMostHeadBytes - parts_->head_bytes);
  parts_->head_bytes += given - bytes.size();
  if (error == http::error::bad_content_length && starts_with_huge_length(bytes))
    refuse_large_body(parts_->max_body_bytes);
  if (error == http::error::bad_content_length || error == http::error::bad_transfer_encoding)
    throw Refusal(Status::no_length, kNoLength);
  auto& request = parser.get();
  if (error || std::distance(request.begin(), request.end()) > kMostHeaders) refuse_head();
  if (!parser.is_header_done()) {
    if (parts_->head_bytes + bytes.size() >= kMostHeadBytes) refuse_head();
    return false;
  }
  for (const auto& header : request) {
    if (header.name_string().size() + header.value().size() > kMostHeaderBytes) refuse_head();
  }
  const auto lowercase_value = [&](http::field name) { return lowercase(view_of(request[name])); };
  const std::string_view target = view_of(request.target());
  const std::size_t encodings = request.count(http::field::transfer_encoding);
  head.method = view_of(request.method_string());
  head.path = target.substr(0, target.find('?'));
  head.authorization = view_of(request[http::field::authorization]);
  head.content_encoding = lowercase_value(http::field::content_encoding);
  head.has_length = request.count(http::field::content_length) + encodings == 1 &&
                    (encodings == 0 || lowercase_value(http::field::transfer_encoding) == "chunked");
  head.has_body = parser.content_length().value_or(0) != 0 || encodings != 0;
  head.is_version_1_0 = request.version() == 10;
  head.expects_continue = !head.is_version_1_0 && lowercase_value(http::field::expect) == "100-continue";
  head.keeps_alive = request.keep_alive() && (!head.is_version_1_0 || encodings == 0);
  request.clear();
  return true;
}

void HttpParser::begin_body(std::size_t padding) {
  const std::uint64_t most = parts_->parser.content_length().value_or(parts_->max_body_bytes);
  if (std::cmp_greater(most, parts_->max_body_bytes)) refuse_large_body(parts_->max_body_bytes);
  parts_->parser.body_limit(parts_->max_body_bytes);
  parts_->parser.get().body() = {.most = most, .padding = padding};
}

bool HttpParser::read_body(std::string_view& bytes) {
  for (std::size_t before = 0; !parts_->parser.is_done() && !bytes.empty() && bytes.size() != before;) {
    before = bytes.size();
    const auto error = parts_->put(bytes, kMostHeadBytes);
    if (error == http::error::body_limit) refuse_large_body(parts_->max_body_bytes);
    if (error || (bytes.size() == before && before >= kMostHeadBytes))
      throw Refusal(Status::bad_request, "the body's chunks are malformed");
  }
  return parts_->parser.is_done();
}

std::string& HttpParser::body() { return parts_->parser.get().body().text; }

std::string write_http_reply(const HttpReply& reply, const HttpHead& request, bool keeps_alive) {
  http::fields headers;
  for (const auto& [name, value] : reply.headers) headers.insert(name, value);
  headers.insert(http::field::content_length, std::to_string(reply.body.size()));
  if (!keeps_alive || request.is_version_1_0)
    headers.insert(http::field::connection, keeps_alive ? "keep-alive" : "close");
  const http::fields::writer writer(headers, 11, static_cast<unsigned>(reply.status));
  const auto head = writer.get();
  const std::size_t head_bytes = boost::asio::buffer_size(head);
  std::string bytes;
  bytes.reserve(head_bytes + reply.body.size());
  bytes.resize(head_bytes);
  boost::asio::buffer_copy(boost::asio::buffer(bytes), head);
  if (request.method != "HEAD") bytes += reply.body;
  return bytes;
}

void refuse_large_body(std::int64_t max_body_bytes) {
  throw Refusal(Status::too_large,
                fmt::format("the body has more than {} bytes, which is the limit serve.max_request_bytes",
                            format_count(max_body_bytes)));
}

}  // namespace holdall::detail
