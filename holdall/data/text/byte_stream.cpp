#include "holdall/data/text/byte_stream.h"

#include <algorithm>

#include "holdall/data/source/inputs.h"
#include "holdall/io/file.h"

namespace holdall::detail {
namespace {

class FileStream final : public ByteStream {
 public:
  explicit FileStream(File file)
      : ByteStream(file.name()), file_(std::move(file)), size_(file_.size()), stamp_(file_.descriptor()) {}

  double share_read() const override {
    return size_ == 0 ? -1 : static_cast<double>(bytes_read_) / static_cast<double>(size_);
  }

 private:
  std::size_t fill(std::span<char> output) override {
    const std::size_t count = file_.read(std::as_writable_bytes(output));
    bytes_read_ += count;
    FileStamp(file_.descriptor()).check_is(stamp_, name());
    return count;
  }

  File file_;
  std::uint64_t size_;
  FileStamp stamp_;
  std::uint64_t bytes_read_ = 0;
};

class RangeStream final : public ByteStream {
 public:
  RangeStream(File file, std::uint64_t size, std::uint64_t begin, std::uint64_t end)
      : ByteStream(file.name()),
        file_(std::move(file)),
        stamp_(file_.descriptor()),
        begin_(begin),
        next_(begin),
        end_(end) {
    if (file_.size() != size) FileStamp::fail_changed(name());
  }

  double share_read() const override {
    return static_cast<double>(next_ - begin_) / static_cast<double>(end_ - begin_);
  }

 private:
  std::size_t fill(std::span<char> output) override {
    output = output.first(std::min<std::uint64_t>(output.size(), end_ - next_));
    file_.read_at(std::exchange(next_, next_ + output.size()), std::as_writable_bytes(output));
    FileStamp(file_.descriptor()).check_is(stamp_, name());
    return output.size();
  }

  File file_;
  FileStamp stamp_;
  std::uint64_t begin_;
  std::uint64_t next_;
  std::uint64_t end_;
};

}  // namespace

std::unique_ptr<ByteStream> ByteStream::open_range(const std::filesystem::path& path, std::uint64_t size,
                                                   std::uint64_t begin, std::uint64_t end) {
  return std::make_unique<RangeStream>(File::open(path), size, begin, end);
}

std::unique_ptr<ByteStream> ByteStream::open(const std::filesystem::path& path) {
  return std::make_unique<FileStream>(path == kStandardInput ? File::standard_input() : File::open(path));
}

std::string_view ByteStream::peek() {
  if (used_ == buffer_.size()) {
    // The first piece is small, as most files are peeked at only for their signature.
    buffer_.resize(buffer_.empty() ? 1 << 12 : 1 << 17);
    buffer_.resize(fill(buffer_));
    used_ = 0;
  }
  return std::string_view(buffer_).substr(used_);
}

std::size_t ByteStream::append_to(std::string& text, std::size_t count) {
  const std::size_t start = text.size();
  // With room for what a parser reads past the end.
  text.reserve(start + count + 8);
  text.append(buffer_, used_, count);
  used_ += text.size() - start;
  // In growing pieces, so that a small file touches little of that.
  for (std::size_t piece = 4096, done = text.size() - start; done < count; piece *= 8) {
    const std::size_t wanted = std::min(piece, count - done);
    text.resize(start + done + wanted);
    const std::size_t got = fill(std::span(text).subspan(start + done));
    text.resize(start + (done += got));
    if (got < wanted) break;
  }
  return text.size() - start;
}

}  // namespace holdall::detail
