#include "holdall/data/reading/totals.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "holdall/base/unicode.h"
#include "holdall/data/values/style.h"

namespace holdall::detail {
namespace {

bool means_total(std::string_view cell) {
  constexpr auto kCaptions = std::to_array<std::string_view>(
      {"total",       "totals",         "grand total", "sum",           "sums",        "summe",  "gesamt",
       "gesamtsumme", "gesamtergebnis", "ergebnis",    "totale",        "totaal",      "totalt", "somme",
       "suma",        "soma",           "summa",       "total general", "total geral", "razem",  "celkem",
       "toplam",      "итого",          "всего",       "合计",          "总计",        "合計",   "総計"});
  return cell.size() < 32 && std::ranges::count(kCaptions, folded(cell.substr(0, cell.find(':')))) != 0;
}

// Such lines may stand beside a line of totals.
bool means_summary(std::string_view cell) {
  constexpr auto kCaptions = std::to_array<std::string_view>(
      {"average", "avg", "mean", "median", "min", "minimum", "max", "maximum", "count", "subtotal",
       "mittelwert", "durchschnitt", "anzahl", "moyenne", "promedio", "media"});
  return means_total(cell) ||
         (cell.size() < 32 && std::ranges::count(kCaptions, folded(cell.substr(0, cell.find(':')))) != 0);
}

// A row that may hold the totals of the block's first `above` rows.
struct Footer {
  std::size_t row = 0;
  std::size_t above = 0;
  bool is_whole_source = false;
};

// A column's cells above the footer.
struct CellsAbove {
  CellsAbove(const TypedColumn& column, const Footer& footer, const Style& style) {
    std::vector<std::uint32_t> uses = column.uses();
    for (const std::uint32_t code : std::span(column.codes).subspan(footer.above)) --uses[code];
    const Value last = column[footer.row];
    for (std::size_t code = 0; code < uses.size(); ++code) {
      if (uses[code] == 0) continue;
      const Value value = column.value(code);
      const std::optional<Number> number = number_of(value, style);
      has_last = has_last || value.bytes == last.bytes;
      has_words = has_words || !number;
      has_empty = has_empty || value.is_empty();
      if (!number || std::isnan(number->value)) continue;
      sum += number->value * uses[code];
      size += std::abs(number->value) * uses[code];
      largest = std::max(largest, std::abs(number->value));
    }
  }

  // Cells and totals are shown rounded.
  bool sums_to(double total) const { return std::abs(total - sum) <= 1e-3 * size && size > 1.5 * largest; }
  // The block may be only the end of the source, so the total of positive numbers may be larger.
  bool may_sum_to(double total, bool is_whole_source) const {
    return sums_to(total) || (!is_whole_source && sum == size && total > sum && size > 1.5 * largest);
  }

  double sum = 0;
  /// The sum without signs.
  double size = 0;
  double largest = 0;
  bool has_last = false;
  bool has_words = false;
  bool has_empty = false;
};

bool holds_totals(const ColumnBlock& block, const Footer& footer, const Style& style) {
  const auto last_of = [&](const TypedColumn& column) { return column[footer.row]; };
  const auto is_word = [&](const TypedColumn& column) { return !number_of(last_of(column), style); };
  if (std::ranges::count_if(block.columns, is_word) > 1) return false;

  bool has_caption = false;
  bool is_among_numbers = false;
  bool has_odd_gap = false;
  int numbers = 0;
  int sums = 0;
  int exact_sums = 0;
  for (const TypedColumn& column : block.columns) {
    const CellsAbove above(column, footer, style);
    const Value last = last_of(column);
    if (const std::optional<Number> number = number_of(last, style); !number) {
      if (above.has_last || last.type != ValueType::text) return false;
      has_caption = means_total(last.bytes);
      is_among_numbers = !above.has_words && above.size > 0;
    } else if (last.is_empty()) {
      has_odd_gap = has_odd_gap || !above.has_empty;
    } else if (std::abs(number->value) > 0 || above.size > 0) {
      ++numbers;
      sums +=
          above.may_sum_to(number->value, footer.is_whole_source) && std::abs(number->value) > above.largest
              ? 1
              : 0;
      exact_sums += above.sums_to(number->value) ? 1 : 0;
    }
  }
  if (has_caption) return sums + exact_sums != 0 || is_among_numbers;
  constexpr std::size_t kFewestRows = 10;
  return footer.above >= kFewestRows && sums == numbers &&
         (sums > 1 || (sums == 1 && (has_odd_gap || exact_sums == 1)));
}

}  // namespace

std::size_t footer_rows(const ColumnBlock& block, bool is_whole_source) {
  constexpr std::size_t kMostRows = 6;
  if (block.rows() < 3 || (!block.is_good.empty() && block.is_good.back() == 0)) return 0;
  std::size_t above = block.rows();
  const auto has_caption = [&](const TypedColumn& column) {
    const auto earlier = std::span(column.codes).first(above - 1);
    const Value value = column[above - 1];
    return value.type == ValueType::text && means_summary(value.bytes) &&
           std::ranges::none_of(earlier,
                                [&](std::uint32_t code) { return column.value(code).bytes == value.bytes; });
  };
  while (above > 2 && block.rows() - above < kMostRows && std::ranges::any_of(block.columns, has_caption))
    --above;
  for (above = std::min(above, block.rows() - 1); above < block.rows(); ++above) {
    for (std::size_t row = above; row < block.rows(); ++row) {
      for (const DecimalMark mark : {DecimalMark::point, DecimalMark::comma}) {
        if (holds_totals(block, {row, above, is_whole_source}, {.decimal = mark}))
          return block.rows() - above;
      }
    }
  }
  return 0;
}

}  // namespace holdall::detail
