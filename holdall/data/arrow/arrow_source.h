// Internal: an Arrow stream as text, so that a table is read by the very rules of a file.
//
// The text has a line of names, and then a line for each row. Nothing in it is quoted.
#pragma once

#include <memory>

#include "holdall/data/arrow/abi.h"
#include "holdall/data/text/byte_stream.h"

namespace holdall::detail {

inline constexpr char kTableDelimiter = '\x1f';
/// It stands for a line feed within a cell.
inline constexpr char kTableLineBreak = '\x1e';

/// Takes the stream over, and leaves it marked as released.
std::unique_ptr<ByteStream> table_text_of(ArrowArrayStream& stream, std::string name);

}  // namespace holdall::detail
