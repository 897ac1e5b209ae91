// Internal: the bytes of an input, decompressed if need be.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

namespace holdall::detail {

class ByteStream {
 public:
  /// A file, a pipe, "-" for standard input, or the path of a mounted table.
  static std::unique_ptr<ByteStream> open(const std::filesystem::path& path);

  explicit ByteStream(std::string name) : name_(std::move(name)) {}
  virtual ~ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  /// Appends at least `count` bytes to `text`, or fewer at the end. Returns how many.
  virtual std::size_t append_to(std::string& text, std::size_t count) = 0;
  /// How much of the input has been read, or -1 if its size is unknown.
  virtual double share_read() const { return -1; }
  /// Whether it gives the text of a table, as table_text.h describes it.
  virtual bool is_table() const { return false; }

  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

}  // namespace holdall::detail
