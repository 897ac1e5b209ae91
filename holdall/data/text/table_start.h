// Internal: finding a table's header below its titles.
#pragma once

#include <string_view>

#include "holdall/data/options.h"

namespace holdall::detail {

/// How many lines at the start of `text` lie above a header. Without a header it is 0, as they may be rows.
/// With a known schema, only its names make a header.
std::size_t count_title_lines(std::string_view text, const ReadOptions& options, const Schema* known);

/// `text` from its second line on.
std::string_view after_line(std::string_view text);

}  // namespace holdall::detail
