// Internal: an Arrow stream, such as a data frame, as a source.
#pragma once

#include <memory>
#include <string>

#include "holdall/data/arrow/abi.h"
#include "holdall/data/source/source.h"

namespace holdall::detail {

/// Takes the stream over, and leaves it marked as released.
std::unique_ptr<Source> open_arrow(ArrowArrayStream& stream, std::string name);

}  // namespace holdall::detail
