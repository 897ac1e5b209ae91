#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "holdall/base/text.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/report/html.h"
#include "holdall/report/sections.h"

namespace holdall::detail {
namespace {

constexpr double kMostLookups = 0.9;
constexpr std::int64_t kRareCount = 5;

// The share of lookups, upwards, by the share of rows, from the commonest on. Even use gives the diagonal.
std::string skew_curve(std::span<const std::int64_t> cumulative) {
  constexpr int kPoints = 24;
  constexpr double kWidth = 64;
  constexpr double kHeight = 22;
  std::string points = fmt::format("0,{} ", kHeight);
  for (int point = 1; point <= kPoints; ++point) {
    // The curve bends most at its start.
    const double wanted = static_cast<double>(point * point) / (kPoints * kPoints);
    const auto rows = static_cast<std::size_t>(std::ceil(wanted * static_cast<double>(cumulative.size())));
    const double share = static_cast<double>(cumulative[rows - 1]) / static_cast<double>(cumulative.back());
    points += fmt::format("{:.1f},{:.1f} ",
                          kWidth * static_cast<double>(rows) / static_cast<double>(cumulative.size()),
                          kHeight * (1 - share));
  }
  return fmt::format(
      R"(<svg class="skew" viewBox="0 0 {} {}" aria-hidden="true"><polygon points="{}"/></svg>)", kWidth,
      kHeight, points);
}

std::string usage_cells(const std::vector<std::int64_t>& row_counts) {
  std::vector<std::int64_t> counts = row_counts;
  std::ranges::sort(counts, std::greater{});
  const auto rows = static_cast<double>(counts.size());
  const auto share_below = [&](std::int64_t limit) {
    const auto below = std::ranges::count_if(counts, [&](std::int64_t count) { return count < limit; });
    return format_share(static_cast<double>(below) / rows);
  };
  const std::string unused = fmt::format("<td>{}</td><td>{}</td>", share_below(1), share_below(kRareCount));
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  if (counts.empty() || counts.back() <= 0) return "<td>no lookups</td>" + unused + "<td></td>";
  const auto lookups = static_cast<double>(counts.back());
  const auto busy = std::ranges::lower_bound(counts, kMostLookups * lookups, std::less{},
                                             [](std::int64_t count) { return static_cast<double>(count); }) -
                    counts.begin() + 1;
  return fmt::format("<td>{}{}</td>{}<td>{}</td>", format_share(static_cast<double>(busy) / rows),
                     skew_curve(counts), unused,
                     format_share(static_cast<double>(row_counts.front()) / lookups));
}

}  // namespace

std::size_t training_bytes(const ModelState& model, std::size_t table) {
  return table_bytes(model.tables.tables()[table], model.settings.sparse.optimizer);
}

std::string table_section(const ModelState& model) {
  std::vector<std::size_t> order(model.encoder.tables.size());
  std::iota(order.begin(), order.end(), 0);
  const auto bytes_of = [&](std::size_t table) { return training_bytes(model, table); };
  std::ranges::stable_sort(order, std::greater{}, bytes_of);
  std::string rows;
  for (const std::size_t index : order) {
    const Table& table = model.tables.tables()[index];
    rows += fmt::format(
        R"(<tr><th scope="row"><bdi>{}</bdi></th><td>{}</td><td>{}</td>)"
        R"(<td>{}<span class="meter"><i style="width:{:.1f}%"></i></span></td>{}</tr>)"
        "\n",
        html_text(table.name), format_count(table.rows), table.dim, format_bytes(bytes_of(index)),
        100.0 * static_cast<double>(bytes_of(index)) / static_cast<double>(bytes_of(order.front())),
        usage_cells(model.encoder.tables[index].row_counts));
  }
  return card(
      "Tables",
      fmt::format("Largest first, with their optimizer state. Skew is the share of rows that serves {} of "
                  "the training lookups: the lower, the more skewed. Row 0 takes missing, rare and unseen "
                  "values.",
                  format_share(kMostLookups)),
      fmt::format("<div class=\"scroll\"><table class=\"tables\"><thead><tr><th>Table</th><th>Rows</th>"
                  "<th>Width</th><th>Memory</th><th>Skew</th><th>Unused rows</th>"
                  "<th>Used under {} times</th><th>Lookups of row 0</th></tr></thead>\n"
                  "<tbody>{}</tbody></table></div>",
                  kRareCount, rows),
      true);
}

}  // namespace holdall::detail
