// Internal: a CSV, TSV, libFM or libFFM file as a source.
#pragma once

#include <memory>

#include "holdall/data/options.h"
#include "holdall/data/source/source.h"
#include "holdall/data/text/byte_stream.h"

namespace holdall::detail {

/// `known` has the columns that are expected, if there are any yet. They help to tell a header from a row.
std::unique_ptr<Source> open_text(std::unique_ptr<ByteStream> stream, const ReadOptions& options,
                                  const Schema* known);

}  // namespace holdall::detail
