// Internal: a spreadsheet's last line of totals, which is no row.
#pragma once

#include "holdall/data/source/column_block.h"

namespace holdall::detail {

/// For the last block of a source, with all of its columns. docs/data.md has the rule.
bool ends_in_totals(const ColumnBlock& block);

}  // namespace holdall::detail
