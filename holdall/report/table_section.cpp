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

// The share of lookups, upwards, by the share of rows, from the commonest on. Even use gives the diagonal.
std::string skew_curve(std::span<const std::int64_t> cumulative) {
  constexpr int kPoints = 24;
  constexpr double kCurveWidth = 64;
  constexpr double kCurveHeight = 22;
  std::string points = fmt::format("0,{} ", kCurveHeight);
  for (int point = 1; point <= kPoints; ++point) {
    // The curve bends most at its start.
    const double wanted = static_cast<double>(point * point) / (kPoints * kPoints);
    const auto rows = static_cast<std::size_t>(std::ceil(wanted * static_cast<double>(cumulative.size())));
    const double share = static_cast<double>(cumulative[rows - 1]) / static_cast<double>(cumulative.back());
    points += fmt::format("{:.1f},{:.1f} ",
                          kCurveWidth * static_cast<double>(rows) / static_cast<double>(cumulative.size()),
                          kCurveHeight * (1 - share));
  }
  return fmt::format(
      R"(<svg class="skew" viewBox="0 0 {} {}" aria-hidden="true"><polygon points="{}"/></svg>)", kCurveWidth,
      kCurveHeight, points);
}

std::string skew_cell(std::vector<std::int64_t> counts) {
  std::ranges::sort(counts, std::greater{});
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  if (counts.empty() || counts.back() <= 0) return "no lookups";
  const auto most = static_cast<std::int64_t>(std::ceil(kMostLookups * static_cast<double>(counts.back())));
  const auto busy = std::ranges::lower_bound(counts, most) - counts.begin() + 1;
  return format_share(static_cast<double>(busy) / static_cast<double>(counts.size())) + skew_curve(counts);
}

std::string table_row(const ModelState& model, std::size_t index, std::size_t most_bytes) {
  const Table& table = model.inference.tables.tables()[index];
  const std::vector<std::int64_t>& counts = model.inference.encoder.tables[index].row_counts;
  const std::vector<std::int64_t>& held_out = model.report.profile.held_out.used_rows;
  const auto share = [](std::int64_t part, std::int64_t whole) {
    return whole > 0 ? format_share(static_cast<double>(part) / static_cast<double>(whole)) : "";
  };
  const std::size_t bytes = training_bytes(model, index);
  std::string row = fmt::format(R"(<tr><th scope="row"><bdi>{}</bdi></th>)", html_text(table.name));
  for (const std::string& cell :
       {format_count(table.rows), std::to_string(table.dim),
        fmt::format(R"({}<span class="meter"><i style="width:{:.1f}%"></i></span>)", format_bytes(bytes),
                    100.0 * static_cast<double>(bytes) / static_cast<double>(most_bytes)),
        skew_cell(counts),
        share(counts.empty() ? 0 : counts.front(),
              std::accumulate(counts.begin(), counts.end(), std::int64_t{0})),
        share(std::ranges::count(counts, 0), table.rows),
        index < held_out.size() ? share(table.rows - held_out[index], table.rows) : "unknown"}) {
    row += "<td>" + cell + "</td>";
  }
  return row + "</tr>\n";
}

}  // namespace

std::size_t training_bytes(const ModelState& model, std::size_t table) {
  return table_bytes(model.inference.tables.tables()[table], model.settings.sparse.optimizer);
}

std::string table_section(const ModelState& model) {
  std::vector<std::size_t> order(model.inference.encoder.tables.size());
  std::iota(order.begin(), order.end(), 0);
  const auto bytes_of = [&](std::size_t table) { return training_bytes(model, table); };
  std::ranges::stable_sort(order, std::greater{}, bytes_of);
  std::string rows;
  for (const std::size_t index : order) rows += table_row(model, index, bytes_of(order.front()));
  return card(
      "Tables",
      fmt::format("Largest first, with their optimizer state. The fewer rows serve {} of the training "
                  "lookups, the more skewed a table is. Row 0 takes missing, rare and unseen values.",
                  format_share(kMostLookups)),
      fmt::format("<div class=\"scroll\"><table class=\"tables\"><thead><tr><th>Table</th><th>Rows</th>"
                  "<th>Width</th><th>Memory</th><th>Skew: rows for {}</th><th>Lookups of row 0</th>"
                  "<th>Unused in training</th><th>Unused in {}</th></tr></thead>\n"
                  "<tbody>{}</tbody></table></div>",
                  format_share(kMostLookups), model.report.test ? "test" : "validation", rows),
      true);
}

}  // namespace holdall::detail
