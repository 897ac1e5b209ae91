// Internal: a spreadsheet's last line of totals, which is no row.
#pragma once

#include "holdall/data/source/column_block.h"

namespace holdall::detail {

/// How many rows hold totals and the like at the end of a source's last block, which has all of its columns.
/// docs/data.md has the rule.
std::size_t footer_rows(const ColumnBlock& block, bool is_whole_source);

}  // namespace holdall::detail
