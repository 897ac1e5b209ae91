// Internal: compressed files and archives.
#pragma once

#include <memory>

#include "holdall/data/text/byte_stream.h"

namespace holdall::detail {

/// What the stream holds, if it is compressed or is an archive of one file. Any other stream stays as it is.
std::unique_ptr<ByteStream> decompressed(std::unique_ptr<ByteStream> stream);

}  // namespace holdall::detail
