#include "holdall/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "holdall/base/unicode.h"

namespace holdall::detail {
namespace {

// Swapping two neighbouring letters counts as one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> last = row;
  std::vector<std::size_t> second_last = row;
  for (std::size_t i = 0; i < from.size(); ++i) {
    second_last = std::exchange(last, row);
    row[0] = i + 1;
    for (std::size_t j = 0; j < to.size(); ++j) {
      row[j + 1] = std::min({row[j] + 1, last[j + 1] + 1, last[j] + (from[i] != to[j] ? 1 : 0)});
      if (i > 0 && j > 0 && from[i] == to[j - 1] && from[i - 1] == to[j])
        row[j + 1] = std::min(row[j + 1], second_last[j - 1] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string join(std::span<const std::string> items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

std::string printable(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::optional<CodePoint> next = first_code_point(text);
    if (next && next->code >= 0x20 && (next->code < 0x7F || next->code >= 0xA0)) {
      safe += text.substr(0, next->bytes);
      text.remove_prefix(next->bytes);
      continue;
    }
    const auto byte = static_cast<unsigned char>(text.front());
    safe += byte == '\t' ? "\\t" : byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    text.remove_prefix(1);
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 80;
  return '"' + printable(text.substr(0, kLongest)) + (text.size() > kLongest ? "...\"" : "\"");
}

std::string quote_some(std::span<const std::string> names, std::size_t shown) {
  std::vector<std::string> quoted;
  for (const std::string& name : names.first(std::min(names.size(), shown))) quoted.push_back(quote(name));
  return join(quoted) + (names.size() > shown ? fmt::format(" and {} more", names.size() - shown) : "");
}

std::string suggestion(std::string_view name, std::span<const std::string> candidates) {
  constexpr std::size_t kLongest = 200;
  const std::string wanted = lowercase(name.substr(0, kLongest));
  const std::string* nearest = nullptr;
  std::size_t best = std::max<std::size_t>(2, wanted.size() / 2) + 1;
  for (const std::string& candidate : candidates) {
    const std::string lower = lowercase(std::string_view(candidate).substr(0, kLongest));
    std::size_t distance = edit_distance(wanted, lower);
    // People also leave out the section of a key, or stop early.
    distance = std::min(distance, 1 + edit_distance(wanted, lower.substr(lower.rfind('.') + 1)));
    if (wanted.size() >= 3 && lower.starts_with(wanted)) distance = std::min<std::size_t>(distance, 2);
    if (distance < best) {
      best = distance;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : "; did you mean " + quote(*nearest) + "?";
}

std::string prefix_lines(std::string_view text, std::string_view prefix) {
  std::string result(prefix);
  for (const char letter : text) {
    result += letter;
    if (letter == '\n') result += prefix;
  }
  return result;
}

std::string rank_prefix(int rank) { return fmt::format("[rank {}] ", rank); }

std::string format_ranks(std::span<const int> ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs);
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024; size /= 1024) ++unit;
  return fmt::format("{:.1f} {}", size, kUnits[unit]);
}

std::string format_count(std::int64_t count) {
  std::string text = std::to_string(count);
  const std::size_t first_digit = count < 0 ? 1 : 0;
  for (std::size_t end = text.size(); end > first_digit + 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string count_with_noun(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace holdall::detail
