// Internal: compressed files and archives.
#pragma once

#include <memory>

#include "holdall/data/text/byte_stream.h"

namespace holdall::detail {

/// A file's kind shows within its first so many bytes.
inline constexpr std::size_t kSignatureBytes = 264;

/// Whether a file that starts so is compressed, or is an archive.
bool is_packed(std::string_view start);

/// What the stream holds, if it is compressed or is an archive of one file. Any other stream stays as it is.
std::unique_ptr<ByteStream> decompressed(std::unique_ptr<ByteStream> stream);

}  // namespace holdall::detail
