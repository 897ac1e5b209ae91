// libarchive reads every format but two. It does not verify gzip's checksum, so a damaged file would give
// wrong rows, and it refuses the large windows of `zstd --long`. Those two go to their own libraries.
#include "holdall/data/text/decompression.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <exception>
#include <new>
#include <optional>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

class Decompressor : public ByteStream {
 public:
  explicit Decompressor(std::unique_ptr<ByteStream> its_input)
      : ByteStream(its_input->name()), input(std::move(its_input)) {}
  double share_read() const final { return input->share_read(); }

 protected:
  std::unique_ptr<ByteStream> input;
};

class GzipStream final : public Decompressor {
 public:
  explicit GzipStream(std::unique_ptr<ByteStream> its_input) : Decompressor(std::move(its_input)) {
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&stream_); }

 private:
  std::size_t fill(std::span<char> output) override {
    stream_.next_out = reinterpret_cast<Bytef*>(output.data());
    stream_.avail_out = static_cast<uInt>(output.size());
    while (stream_.avail_out != 0) {
      const std::string_view bytes = input->peek();
      if (bytes.empty() && !is_inside_member_) break;
      // Tapes and some archivers pad a file with zeros.
      if (!is_inside_member_ && bytes.front() == '\0') {
        input->skip(1);
        continue;
      }
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data()));
      stream_.avail_in = static_cast<uInt>(bytes.size());
      const int status = inflate(&stream_, Z_NO_FLUSH);
      input->skip(bytes.size() - stream_.avail_in);
      is_inside_member_ = status != Z_STREAM_END;
      // Another member may follow, as after `cat a.gz b.gz`.
      if (status == Z_STREAM_END) inflateReset(&stream_);
      if (status == Z_BUF_ERROR) fail("{} is cut short: its gzip data ends early", name());
      if (status != Z_OK && status != Z_STREAM_END)
        fail("{} is damaged: gzip says \"{}\"", name(), stream_.msg != nullptr ? stream_.msg : "error");
    }
    return output.size() - stream_.avail_out;
  }

  z_stream stream_{};
  bool is_inside_member_ = false;
};

class ZstdStream final : public Decompressor {
 public:
  explicit ZstdStream(std::unique_ptr<ByteStream> its_input) : Decompressor(std::move(its_input)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

 private:
  std::size_t fill(std::span<char> output) override {
    ZSTD_outBuffer target{output.data(), output.size(), 0};
    while (target.pos < target.size) {
      const std::string_view bytes = input->peek();
      if (bytes.empty() && !is_inside_frame_) break;
      ZSTD_inBuffer source{bytes.data(), bytes.size(), 0};
      const std::size_t before = target.pos;
      const std::size_t status = ZSTD_decompressStream(context_.get(), &target, &source);
      if (ZSTD_isError(status) != 0)
        fail("{} cannot be read: zstd says \"{}\"", name(), ZSTD_getErrorName(status));
      input->skip(source.pos);
      is_inside_frame_ = status != 0;
      if (is_inside_frame_ && bytes.empty() && target.pos == before)
        fail("{} is cut short: its zstd data ends early", name());
    }
    return target.pos;
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_inside_frame_ = false;
};

class ArchiveStream final : public Decompressor {
 public:
  explicit ArchiveStream(std::unique_ptr<ByteStream> its_input) : Decompressor(std::move(its_input)) {
    if (!archive_) throw std::bad_alloc();
    for (const auto support :
         {archive_read_support_filter_xz, archive_read_support_filter_bzip2, archive_read_support_filter_lz4,
          archive_read_support_format_zip_streamable, archive_read_support_format_tar,
          archive_read_support_format_raw, archive_read_support_format_empty})
      support(archive_.get());
    checked(archive_read_open(archive_.get(), this, nullptr, read_input, nullptr));
    file_ = next_file();
    if (file_ && (file_->ends_with(".xml") || file_->ends_with(".rels") || file_ == "mimetype"))
      fail("{} is a spreadsheet's workbook; save it as CSV", name());
  }

 private:
  static la_ssize_t read_input(archive*, void* erased, const void** bytes) {
    auto& self = *static_cast<ArchiveStream*>(erased);
    try {
      const std::string_view some = self.input->peek();
      self.input->skip(some.size());
      self.given_bytes_ += std::ssize(some);
      *bytes = some.data();
      return std::ssize(some);
    } catch (...) {
      self.input_failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  la_ssize_t checked(la_ssize_t result) const {
    if (input_failure_) std::rethrow_exception(input_failure_);
    if (result >= 0) return result;
    const char* cause = archive_error_string(archive_.get());
    fail("{} is damaged or cut short: {}", name(),
         printable(trim(cause != nullptr ? cause : "it ends early")));
  }

  // As in a folder, the names that start with a point or an underscore are no data.
  std::optional<std::string> next_file() {
    while (true) {
      archive_entry* entry = nullptr;
      const int status = archive_read_next_header(archive_.get(), &entry);
      // It warns of a name that the locale cannot hold.
      if (checked(status == ARCHIVE_WARN ? ARCHIVE_OK : status) == ARCHIVE_EOF) return {};
      const char* path = archive_entry_pathname(entry);
      std::string file = std::filesystem::path(path != nullptr ? path : "a file").filename();
      if (archive_entry_filetype(entry) == AE_IFREG && !file.starts_with('.') && !file.starts_with('_'))
        return file;
    }
  }

  // After a stream of bzip2 or lz4, libarchive stops silently at anything but another one.
  void check_nothing_follows() {
    const int filter = archive_filter_code(archive_.get(), 0);
    if (archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW &&
        (filter == ARCHIVE_FILTER_BZIP2 || filter == ARCHIVE_FILTER_LZ4) &&
        (archive_filter_bytes(archive_.get(), -1) != given_bytes_ || !input->peek().empty()))
      fail("{} is damaged or cut short: other bytes follow its compressed data", name());
  }

  std::size_t fill(std::span<char> output) override {
    std::size_t done = 0;
    while (file_ && done < output.size()) {
      const la_ssize_t count =
          checked(archive_read_data(archive_.get(), &output[done], output.size() - done));
      done += count;
      if (count != 0) continue;
      check_nothing_follows();
      if (const auto other = next_file())
        fail("{} holds several files, such as {} and {}; unpack it", name(), quote(file_.value_or("")),
             quote(*other));
      file_.reset();
    }
    return done;
  }

  std::unique_ptr<archive, decltype(&archive_read_free)> archive_{archive_read_new(), archive_read_free};
  std::exception_ptr input_failure_;
  std::int64_t given_bytes_ = 0;
  /// Unset at the end.
  std::optional<std::string> file_;
};

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

// The second is a frame to be skipped, with which pzstd starts.
bool is_zstd(std::string_view start) {
  return start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("\x50\x2a\x4d\x18");
}

bool is_for_libarchive(std::string_view start) {
  using namespace std::string_view_literals;
  constexpr std::size_t kTarMagic = 257;
  const bool is_bzip2 = start.starts_with("BZh") && start.size() > 10 &&
                        (start.substr(4, 6) == "1AY&SY" || start.substr(4, 3) == "\x17\x72\x45");
  return is_bzip2 || start.starts_with("PK\x03\x04") || start.starts_with("\xfd\x37zXZ") ||
         start.starts_with("\x04\x22\x4d\x18") ||
         (start.substr(0, kTarMagic).ends_with('\0') &&
          start.substr(std::min(kTarMagic, start.size())).starts_with("ustar"sv));
}

}  // namespace

bool is_packed(std::string_view start) {
  return is_gzip(start) || is_zstd(start) || is_for_libarchive(start);
}

std::unique_ptr<ByteStream> decompressed(std::unique_ptr<ByteStream> stream) {
  // Enough for a compressed archive of a compressed file.
  for (int layer = 0; layer < 3; ++layer) {
    const std::string_view start = stream->peek();
    if (is_gzip(start)) {
      stream = std::make_unique<GzipStream>(std::move(stream));
    } else if (is_zstd(start)) {
      stream = std::make_unique<ZstdStream>(std::move(stream));
    } else if (is_for_libarchive(start)) {
      stream = std::make_unique<ArchiveStream>(std::move(stream));
    } else {
      break;
    }
  }
  return stream;
}

}  // namespace holdall::detail
