#include "holdall/data/text/byte_stream.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>

#include "holdall/base/fail.h"
#include "holdall/data/arrow/table_files.h"
#include "holdall/data/source/inputs.h"
#include "holdall/io/file.h"

namespace holdall::detail {
namespace {

class BufferedFile {
 public:
  explicit BufferedFile(File file) : file_(std::move(file)), size_(file_.size()) {}

  /// Empty at the end.
  std::string_view unread() {
    if (used_ == buffer_.size()) {
      buffer_.resize(size_ != 0 && size_ < kPiece ? size_ : kPiece);
      buffer_.resize(file_.read(std::as_writable_bytes(std::span(buffer_))));
      used_ = 0;
      bytes_read_ += buffer_.size();
    }
    return std::string_view(buffer_).substr(used_);
  }
  void take(std::size_t bytes) { used_ += bytes; }

  /// All of `output`, or less at the end. Returns how much.
  std::size_t read(std::span<char> output) {
    const std::size_t buffered = buffer_.copy(output.data(), output.size(), used_);
    take(buffered);
    const std::size_t direct = file_.read(std::as_writable_bytes(output.subspan(buffered)));
    bytes_read_ += direct;
    return buffered + direct;
  }

  double share_read() const {
    return size_ == 0 ? -1 : static_cast<double>(bytes_read_) / static_cast<double>(size_);
  }
  const File& file() const { return file_; }

 private:
  static constexpr std::uint64_t kPiece = 1 << 18;

  File file_;
  std::uint64_t size_;
  std::uint64_t bytes_read_ = 0;
  std::string buffer_;
  std::size_t used_ = 0;
};

class FileStream : public ByteStream {
 public:
  explicit FileStream(BufferedFile its_input)
      : ByteStream(its_input.file().name()), input(std::move(its_input)) {}

  std::size_t append_to(std::string& text, std::size_t count) final {
    const std::size_t start = text.size();
    text.reserve(start + count);
    // In growing pieces, so that a small file touches little of that.
    for (std::size_t piece = 4096, done = 0; done < count; piece *= 8) {
      const std::size_t wanted = std::min(piece, count - done);
      text.resize(start + done + wanted);
      const std::size_t got = fill(std::span(text).subspan(start + done));
      text.resize(start + (done += got));
      if (got < wanted) break;
    }
    return text.size() - start;
  }
  double share_read() const final { return input.share_read(); }

 protected:
  /// All of `output`, or less at the end. Returns how much.
  virtual std::size_t fill(std::span<char> output) { return input.read(output); }

  BufferedFile input;
};

class GzipStream final : public FileStream {
 public:
  explicit GzipStream(BufferedFile its_input) : FileStream(std::move(its_input)) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&stream_); }

 private:
  std::size_t fill(std::span<char> output) override {
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    while (stream_.avail_out != 0) {
      const std::string_view bytes = input.unread();
      if (bytes.empty() && !is_inside_member_) break;
      // Tapes and some archivers pad a file with zeros.
      if (!is_inside_member_ && bytes.front() == '\0') {
        input.take(1);
        continue;
      }
      is_inside_member_ = true;
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
      stream_.avail_in = static_cast<uInt>(bytes.size());
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input.take(bytes.size() - stream_.avail_in);
      if (status == Z_STREAM_END) {
        // Another member may follow, as after `cat a.gz b.gz`.
        inflateReset(&stream_);
        is_inside_member_ = false;
      } else if (status == Z_BUF_ERROR) {
        fail("{} is cut short: its gzip data ends early", name());
      } else if (status != Z_OK) {
        fail("{} is damaged: gzip says \"{}\"", name(), stream_.msg != nullptr ? stream_.msg : "error");
      }
    }
    return output.size() - stream_.avail_out;
  }

  z_stream stream_{};
  bool is_inside_member_ = false;
};

class ZstdStream final : public FileStream {
 public:
  explicit ZstdStream(BufferedFile its_input) : FileStream(std::move(its_input)) {
    if (!context_) throw std::bad_alloc();
  }

 private:
  std::size_t fill(std::span<char> output) override {
    ZSTD_outBuffer target{output.data(), output.size(), 0};
    while (target.pos < target.size) {
      const std::string_view bytes = input.unread();
      if (bytes.empty() && !is_inside_frame_) break;
      ZSTD_inBuffer source{bytes.data(), bytes.size(), 0};
      const std::size_t before = target.pos;
      const std::size_t status = ZSTD_decompressStream(context_.get(), &target, &source);
      if (ZSTD_isError(status) != 0)
        fail("{} cannot be read: zstd says \"{}\"", name(), ZSTD_getErrorName(status));
      input.take(source.pos);
      is_inside_frame_ = status != 0;
      if (is_inside_frame_ && bytes.empty() && target.pos == before)
        fail("{} is cut short: its zstd data ends early", name());
    }
    return target.pos;
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_inside_frame_ = false;
};

}  // namespace

std::unique_ptr<ByteStream> ByteStream::open(const std::filesystem::path& path) {
  using namespace std::string_view_literals;
  if (auto table = MountedTable::take(path)) return table;
  BufferedFile input(path == kStandardInput ? File::standard_input() : File::open(path));
  const std::string_view start = input.unread();
  if (start.starts_with("\x1f\x8b")) return std::make_unique<GzipStream>(std::move(input));
  // The second is a frame to be skipped, with which pzstd starts.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("\x50\x2a\x4d\x18"))
    return std::make_unique<ZstdStream>(std::move(input));
  if (start.starts_with("PAR1\x15") || start.starts_with("ARROW1\0"sv)) {
    if (!input.file().is_regular())
      fail("{} holds Parquet or Arrow data, which cannot be read from a pipe; give the file",
           input.file().name());
    return open_table_file(path == kStandardInput ? std::filesystem::canonical("/dev/stdin") : path);
  }
  return std::make_unique<FileStream>(std::move(input));
}

}  // namespace holdall::detail
