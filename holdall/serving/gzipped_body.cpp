#include "holdall/serving/gzipped_body.h"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>

#include "holdall/base/fail.h"
#include "holdall/serving/http_messages.h"

namespace holdall::detail {

std::string inflate_body(std::string_view body, std::int64_t max_bytes, WorkingMemory& memory) {
  constexpr int kEitherFormat = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kEitherFormat) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ending(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  std::string text;
  std::array<char, std::size_t{32} << 10> piece{};
  for (int state = Z_OK; state != Z_STREAM_END || stream.avail_in != 0;) {
    // One gzip stream may follow another.
    if (state == Z_STREAM_END) inflateReset(&stream);
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    state = inflate(&stream, Z_NO_FLUSH);
    if (state != Z_OK && state != Z_STREAM_END) fail("the compressed body is damaged, or ends early");
    const std::size_t count = piece.size() - stream.avail_out;
    if (std::cmp_greater(text.size() + count, max_bytes)) refuse_large_body(max_bytes);
    memory.add(count);
    text.append(piece.data(), count);
  }
  return text;
}

}  // namespace holdall::detail
