// Internal: small helpers for text and messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace holdall::detail {

constexpr std::string_view trim(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

std::string lowercase(std::string_view text);

/// Only ASCII letters have a case here.
constexpr bool equal_in_any_case(std::string_view first, std::string_view second) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  if (first.size() != second.size()) return false;
  for (std::size_t i = 0; i < first.size(); ++i) {
    if (lower(first[i]) != lower(second[i])) return false;
  }
  return true;
}

std::string join(std::span<const std::string> items, std::string_view separator = ", ");

/// A user's text made safe for a terminal: control characters and invalid bytes become escapes.
std::string printable(std::string_view text);

/// A user's text for a message: printable, cut short if long, in double quotes.
std::string quote(std::string_view text);

/// The first `shown` names, quoted, and how many more there are.
std::string quote_some(std::span<const std::string> names, std::size_t shown = 12);

/// `; did you mean "x"?` for the candidate nearest to `name`, or nothing if none is near.
std::string suggestion(std::string_view name, std::span<const std::string> candidates);

/// `text` with `prefix` before each of its lines.
std::string prefix_lines(std::string_view text, std::string_view prefix);

/// What starts each line of a rank's log.
std::string rank_prefix(int rank);

/// Such as "rank 3" or "ranks 0-3, 7", for rising numbers.
std::string format_ranks(std::span<const int> ranks);

/// Such as "1.5 GiB".
std::string format_bytes(std::size_t bytes);

/// Such as "1,234,567".
std::string format_count(std::int64_t count);

/// Such as "1 cell" or "3 cells".
std::string count_with_noun(std::size_t count, std::string_view noun);

}  // namespace holdall::detail
