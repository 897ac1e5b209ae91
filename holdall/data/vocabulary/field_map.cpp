#include "holdall/data/vocabulary/field_map.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <queue>
#include <tuple>

namespace holdall::detail {

FieldMap FieldMap::from_lines(std::vector<std::uint64_t> keys,
                              std::span<const std::vector<std::uint32_t>> lines, std::size_t fields) {
  constexpr std::uint8_t kUnplaced = 255;
  // The lines of id i are `lines_of[starts[i]]` up to `lines_of[starts[i + 1]]`.
  std::vector<std::uint32_t> starts(keys.size() + 2);
  for (const auto& line : lines) {
    for (const std::uint32_t id : line) ++starts[id + 2];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::uint32_t> lines_of(starts.back());
  for (std::uint32_t line = 0; line < lines.size(); ++line) {
    for (const std::uint32_t id : lines[line]) lines_of[starts[id + 1]++] = line;
  }

  // Sets of fields, as bits: those that an id's lines have filled, and those that each line has.
  std::vector<std::uint64_t> closed(keys.size());
  std::vector<std::uint64_t> filled(lines.size());
  std::priority_queue<std::tuple<int, std::uint32_t, std::uint32_t>> waiting;
  const auto queue = [&](std::uint32_t id) {
    waiting.emplace(std::popcount(closed[id]), starts[id + 1] - starts[id], ~id);
  };
  for (std::uint32_t id = 0; id < keys.size(); ++id) queue(id);

  std::vector<std::uint8_t> chosen(keys.size(), kUnplaced);
  std::vector<std::uint32_t> clashes(fields);
  for (; !waiting.empty();) {
    const std::uint32_t id = ~std::get<2>(waiting.top());
    waiting.pop();
    if (chosen[id] != kUnplaced) continue;
    const auto its_lines = std::span(lines_of).subspan(starts[id], starts[id + 1] - starts[id]);
    std::ranges::fill(clashes, 0);
    for (const std::uint32_t line : its_lines) {
      for (std::uint64_t rest = filled[line]; rest != 0; rest &= rest - 1) ++clashes[std::countr_zero(rest)];
    }
    chosen[id] = static_cast<std::uint8_t>(std::ranges::min_element(clashes) - clashes.begin());
    const std::uint64_t bit = std::uint64_t{1} << chosen[id];
    for (const std::uint32_t line : its_lines) {
      if ((std::exchange(filled[line], filled[line] | bit) & bit) != 0) continue;
      for (const std::uint32_t other : lines[line]) {
        if (chosen[other] == kUnplaced && (std::exchange(closed[other], closed[other] | bit) & bit) == 0)
          queue(other);
      }
    }
  }

  std::vector<std::uint8_t> renumbered(fields, kUnplaced);
  std::uint8_t next = 0;
  for (std::uint8_t& field : chosen) {
    if (renumbered[field] == kUnplaced) renumbered[field] = next++;
    field = renumbered[field];
  }
  return {Vocabulary(std::move(keys)), std::move(chosen)};
}

}  // namespace holdall::detail
