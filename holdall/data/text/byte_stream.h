// Internal: the bytes of a file, or of what a decompressor makes of them.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace holdall::detail {

class ByteStream {
 public:
  /// A file, a pipe, or "-" for standard input, as it is. Reading throws ValueError if a file changes
  /// meanwhile.
  static std::unique_ptr<ByteStream> open(const std::filesystem::path& path);
  /// Some of the bytes of a regular file, which must still have that size.
  static std::unique_ptr<ByteStream> open_range(const std::filesystem::path& path, std::uint64_t size,
                                                std::uint64_t begin, std::uint64_t end);

  explicit ByteStream(std::string name) : name_(std::move(name)) {}
  virtual ~ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  /// Some of the next bytes, without taking them. Empty at the end.
  std::string_view peek();
  void skip(std::size_t peeked) { used_ += peeked; }
  /// Appends `count` bytes to `text`, or fewer at the end. Returns how many.
  std::size_t append_to(std::string& text, std::size_t count);

  /// How much of the file has been read, or -1 if its size is unknown.
  virtual double share_read() const = 0;
  const std::string& name() const { return name_; }

 protected:
  /// All of `output`, or less at the end. Returns how much.
  virtual std::size_t fill(std::span<char> output) = 0;

 private:
  std::string name_;
  std::string buffer_;
  std::size_t used_ = 0;
};

}  // namespace holdall::detail
