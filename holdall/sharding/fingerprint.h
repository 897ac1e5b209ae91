// Internal: knowing a prefetched batch again.
#pragma once

#include "holdall/embedding/batch.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {

inline std::string fingerprint_of(const Batch& batch) {
  std::string text = checksum(std::as_bytes(batch.weights));
  for (const IndexSpan& values : {batch.indices, batch.offsets, batch.batch_sizes})
    text +=
        checksum({static_cast<const std::byte*>(values.data()), values.size() * (values.is_int64() ? 8 : 4)});
  return text;
}

}  // namespace holdall::detail
