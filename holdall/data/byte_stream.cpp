#include "holdall/data/byte_stream.h"

#include <zlib.h>

#include <algorithm>
#include <new>

#include "holdall/base/fail.h"

namespace holdall::detail {

void ByteStream::EndInflation::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

ByteStream::ByteStream(const std::filesystem::path& path) : file_(File::open(path)), size_(file_.size()) {
  refill();
  if (!input_.starts_with("\x1f\x8b")) return;
  inflation_.reset(new z_stream{});
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  if (inflateInit2(inflation_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

bool ByteStream::refill() {
  if (input_used_ < input_.size()) return true;
  input_.resize(std::size_t{1} << 18);
  input_.resize(file_.read(std::as_writable_bytes(std::span(input_))));
  input_used_ = 0;
  bytes_read_ += input_.size();
  return !input_.empty();
}

std::size_t ByteStream::inflate_into(char* output, std::size_t count) {
  z_stream& stream = *inflation_;
  stream.next_out = reinterpret_cast<Bytef*>(output);
  stream.avail_out = static_cast<uInt>(count);
  while (stream.avail_out != 0) {
    if (!refill() && !inside_member_) break;
    // Tapes and some archivers pad a file with zeros.
    if (!inside_member_ && input_[input_used_] == '\0') {
      ++input_used_;
      continue;
    }
    inside_member_ = true;
    stream.next_in = reinterpret_cast<Bytef*>(input_.data() + input_used_);
    stream.avail_in = static_cast<uInt>(input_.size() - input_used_);
    const int status = inflate(&stream, Z_NO_FLUSH);
    input_used_ = input_.size() - stream.avail_in;
    if (status == Z_STREAM_END) {
      // Another member may follow, as after `cat a.gz b.gz`.
      inflateReset(&stream);
      inside_member_ = false;
    } else if (status == Z_BUF_ERROR) {
      fail("{} is cut short: its gzip data ends early", name());
    } else if (status != Z_OK) {
      fail("{} is damaged: gzip says \"{}\"", name(), stream.msg != nullptr ? stream.msg : "error");
    }
  }
  return count - stream.avail_out;
}

std::size_t ByteStream::append_to(std::string& text, std::size_t count) {
  const std::size_t start = text.size();
  if (inflation_) {
    text.resize(start + count);
    text.resize(start + inflate_into(&text[start], count));
    return text.size() - start;
  }
  while (text.size() < start + count && refill()) {
    const std::size_t piece = std::min(start + count - text.size(), input_.size() - input_used_);
    text.append(input_, input_used_, piece);
    input_used_ += piece;
  }
  return text.size() - start;
}

double ByteStream::share_read() const {
  return size_ == 0 ? -1 : static_cast<double>(bytes_read_) / static_cast<double>(size_);
}

}  // namespace holdall::detail
