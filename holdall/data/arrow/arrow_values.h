// Internal: Arrow's values as the cells that a CSV file would have.
#pragma once

#include <functional>
#include <string>

#include "holdall/data/arrow/abi.h"

namespace holdall::detail {

/// Appends an array's value at a position, and nothing for a null.
using CellWriter = std::function<void(const ArrowArray& array, std::int64_t position, std::string& text)>;

/// Empty for a type that no cell can stand for, such as a struct.
CellWriter cell_writer_for(const ArrowSchema& type);

}  // namespace holdall::detail
