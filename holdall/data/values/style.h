// Internal: telling how a file writes its numbers and dates.
#pragma once

#include "holdall/data/reading/binding.h"

namespace holdall::detail {

/// From the options, or else from the first rows of the columns that `binding` reads.
CellStyle detect_style(Source& source, const Schema& schema, const Binding& binding);

}  // namespace holdall::detail
