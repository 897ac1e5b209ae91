// Internal: the safetensors format, with a checksum per tensor in its metadata.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "holdall/io/file.h"

namespace holdall::detail {

struct TensorInfo {
  std::string name;
  /// The format's own name: "F32", "F16", "BF16", "F64", "U8", "U32", "I64" or "U64".
  std::string dtype;
  std::vector<std::int64_t> shape;
};

struct Tensor {
  TensorInfo info;
  std::span<std::byte> bytes;
};

/// A tensor that need not be in memory as a whole.
struct StreamedTensor {
  /// Gives some of the bytes from `done` on, and may keep them in the buffer.
  using Next = std::function<std::span<const std::byte>(std::size_t done, std::vector<std::byte>& buffer)>;

  StreamedTensor(TensorInfo its_info, std::size_t its_bytes, Next its_next)
      : info(std::move(its_info)), bytes(its_bytes), next(std::move(its_next)) {}
  explicit StreamedTensor(const Tensor& whole)
      : StreamedTensor(whole.info, whole.bytes.size(),
                       [all = whole.bytes](std::size_t, auto&) { return all; }) {}

  TensorInfo info;
  std::size_t bytes;
  Next next;
};

inline std::string table_tensor(const std::string& table, const char* part) {
  return "table." + table + '.' + part;
}

/// These need an empty regular file.
void stream_safetensors(File& file, std::vector<StreamedTensor> tensors);
void write_safetensors(const std::filesystem::path& path, std::span<const Tensor> tensors);
void write_safetensors(File& file, std::span<const Tensor> tensors);

class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path) : SafetensorsReader(File::open(path)) {}
  explicit SafetensorsReader(File file);

  /// Fills `tensor.bytes`, after checking type and shape, and verifies the checksum.
  void read(const Tensor& tensor) const;

  /// The same in pieces: it calls `consume(first row, bytes)` for a few whole rows at a time. The checksum
  /// is verified after the last.
  void read_rows(const TensorInfo& info, std::size_t row_bytes,
                 const std::function<void(std::int64_t, std::span<const std::byte>)>& consume) const;

  void verify_all() const;
  /// Where a tensor starts in the file, after checking its type, shape and checksum.
  std::uint64_t verified_offset(const TensorInfo& info, std::size_t bytes) const;
  bool has(const std::string& name) const { return entries_.contains(name); }
  std::uint64_t bytes_of(const std::string& name) const { return find(name).bytes; }
  const File& file() const { return file_; }

  template <class T>
  std::vector<T> read_vector(const std::string& name, const std::string& dtype) const {
    std::vector<T> values(find(name).bytes / sizeof(T));
    read({{name, dtype, {std::ssize(values)}}, std::as_writable_bytes(std::span(values))});
    return values;
  }

  /// The header holds each tensor's checksum, so this one stands for the whole file.
  const std::string& header_checksum() const { return header_checksum_; }

 private:
  struct Entry {
    TensorInfo info;
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    std::string checksum;
  };
  const Entry& find(const std::string& name) const;
  const Entry& find(const TensorInfo& info, std::size_t bytes) const;
  void read_pieces(const Entry& entry, std::size_t row_bytes,
                   const std::function<void(std::int64_t, std::span<const std::byte>)>& consume) const;
  void verify(const Entry& entry, const std::string& actual_checksum) const;

  File file_;
  std::string header_checksum_;
  std::map<std::string, Entry> entries_;
};

}  // namespace holdall::detail
