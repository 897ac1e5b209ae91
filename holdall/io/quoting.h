// Internal: a user's text within the formats that Holdall writes piece by piece.
#pragma once

#include <string>
#include <string_view>

namespace holdall::detail {

/// With its quotes. A byte that is not UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);
/// The value of a label in Prometheus's text format, with its quotes.
std::string prometheus_label(std::string_view text);

}  // namespace holdall::detail
