// Internal: a file's bytes, decompressed if it is gzipped.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "holdall/io/file.h"

struct z_stream_s;  // NOLINT(readability-identifier-naming): zlib's

namespace holdall::detail {

class ByteStream {
 public:
  explicit ByteStream(const std::filesystem::path& path);

  /// Appends `count` bytes to `text`, or fewer at the end. Returns how many.
  std::size_t append_to(std::string& text, std::size_t count);

  /// How much of the file has been read, or -1 for a pipe.
  double share_read() const;
  const std::string& name() const { return file_.name(); }

 private:
  struct EndInflation {
    void operator()(z_stream_s* stream) const;
  };
  bool refill();
  std::size_t inflate_into(char* output, std::size_t count);

  File file_;
  std::uint64_t size_;
  std::uint64_t bytes_read_ = 0;
  std::string input_;
  std::size_t input_used_ = 0;
  std::unique_ptr<z_stream_s, EndInflation> inflation_;
  bool inside_member_ = false;
};

}  // namespace holdall::detail
