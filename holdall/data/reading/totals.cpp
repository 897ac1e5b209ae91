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

// A column's cells above the last row.
struct CellsAbove {
  CellsAbove(const TypedColumn& column, const Style& style) {
    std::vector<std::uint32_t> uses = column.uses();
    --uses[column.codes.back()];
    const Value last = column.value(column.codes.back());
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
  bool may_sum_to(double total) const {
    return sums_to(total) || (sum == size && total > sum && size > 1.5 * largest);
  }

  double sum = 0;
  /// The sum without signs.
  double size = 0;
  double largest = 0;
  bool has_last = false;
  bool has_words = false;
  bool has_empty = false;
};

bool ends_in_totals_with(const ColumnBlock& block, const Style& style) {
  const auto last_of = [](const TypedColumn& column) { return column.value(column.codes.back()); };
  const auto is_word = [&](const TypedColumn& column) { return !number_of(last_of(column), style); };
  if (std::ranges::count_if(block.columns, is_word) > 1) return false;

  bool has_caption = false;
  bool is_out_of_place = false;
  int numbers = 0;
  int sums = 0;
  int exact_sums = 0;
  for (const TypedColumn& column : block.columns) {
    const CellsAbove above(column, style);
    const Value last = last_of(column);
    if (const std::optional<Number> number = number_of(last, style); !number) {
      if (above.has_last || last.type != ValueType::text) return false;
      has_caption = means_total(last.bytes);
      is_out_of_place = is_out_of_place || (has_caption && !above.has_words);
    } else if (last.is_empty()) {
      is_out_of_place = is_out_of_place || !above.has_empty;
    } else if (std::abs(number->value) > 0 || above.size > 0) {
      ++numbers;
      sums += above.may_sum_to(number->value) && std::abs(number->value) > above.largest ? 1 : 0;
      exact_sums += above.sums_to(number->value) ? 1 : 0;
    }
  }
  if (has_caption) return sums + exact_sums != 0 || is_out_of_place;
  constexpr std::size_t kFewestRows = 10;
  return block.rows() > kFewestRows && sums == numbers &&
         (sums > 1 || (sums == 1 && (is_out_of_place || exact_sums == 1)));
}

}  // namespace

bool ends_in_totals(const ColumnBlock& block) {
  if (block.rows() < 3 || (!block.is_good.empty() && block.is_good.back() == 0)) return false;
  return ends_in_totals_with(block, {.decimal = DecimalMark::point}) ||
         ends_in_totals_with(block, {.decimal = DecimalMark::comma});
}

}  // namespace holdall::detail
