// Internal: a file that is read through memory, whose pages all processes share.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "holdall/io/file.h"

namespace holdall::detail {

class MappedFile {
 public:
  explicit MappedFile(File file);

  std::span<const std::byte> bytes() const { return {bytes_.get(), bytes_.get_deleter().size}; }
  /// Replacing or deleting the file does no harm, but writing to it changes the bytes.
  bool was_written_to() const { return stamp() != stamp_; }
  const std::string& name() const { return file_.name(); }

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* bytes) const;
  };
  using Stamp = std::array<std::int64_t, 3>;

  Stamp stamp() const;

  File file_;
  Stamp stamp_;
  std::unique_ptr<std::byte, Unmap> bytes_{nullptr, Unmap{0}};
};

}  // namespace holdall::detail
