#include "holdall/data/infer_kind.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "holdall/data/cells.h"

namespace holdall::detail {
namespace {

// "userId" and "user_id" both give "user", "id".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  bool after_lower = false;
  for (const unsigned char letter : name) {
    const bool breaks = std::isalpha(letter) == 0 || (after_lower && std::isupper(letter) != 0);
    if (breaks && !words.back().empty()) words.emplace_back();
    if (std::isalpha(letter) != 0) words.back() += static_cast<char>(std::tolower(letter));
    after_lower = std::islower(letter) != 0;
  }
  if (words.back().empty() && words.size() > 1) words.pop_back();
  return words;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool names_an_id(const std::vector<std::string>& words) {
  return is_among(words.back(),
                  {"id",   "ids",      "uid",  "iid",  "userid",  "itemid",   "movieid", "productid",
                   "adid", "key",      "code", "zip",  "zipcode", "postcode", "sku",     "hash",
                   "type", "category", "user", "item", "movie",   "product",  "ip"}) ||
         words.front() == "id";
}

bool names_a_quantity(const std::vector<std::string>& words) {
  return std::ranges::any_of(words, [](const std::string& word) {
    return is_among(
        word, {"age",    "amount", "clicks",    "cnt",   "cost",  "count", "days",     "distance", "duration",
               "height", "income", "length",    "n",     "num",   "price", "quantity", "score",    "seconds",
               "size",   "time",   "timestamp", "total", "views", "width", "year"});
  });
}

bool is_written_like_an_id(std::string_view cell) {
  const bool digits = cell.find_first_not_of("0123456789") == std::string_view::npos;
  return digits && (cell.size() > 16 || (cell.size() > 1 && cell.front() == '0'));
}

// Whether whole numbers are counts or measurements. Neighbouring values of those are about equally
// common, and they crowd at the low end; the popularity of an id says nothing about the next one's.
bool is_quantity(std::vector<double> values) {
  std::ranges::sort(values);
  if (values.front() < -1) return true;
  std::map<double, double> counts;
  for (const double value : values) ++counts[value];
  // As a category, a column of values that hardly recur could teach nothing.
  if (counts.size() * 10 > values.size() * 8) return true;
  if (counts.size() <= 12 || values.front() > 1) return false;
  const double median = values[values.size() / 2];
  const double high = values[values.size() * 99 / 100];
  if (median > high / 5) return false;
  double roughness = 0;
  double total = 0;
  const auto count_of = [&](double value) { return counts.contains(value) ? counts[value] : 0; };
  for (const auto& [value, count] : counts) {
    if (value < 4) continue;
    const double neighbours = (count_of(value - 1) + count_of(value + 1)) / 2;
    roughness += (count - neighbours) * (count - neighbours) / (count + neighbours / 2);
    ++total;
  }
  // Chance alone gives about 1.
  return roughness < 2 * total;
}

}  // namespace

ColumnKind infer_kind(std::string_view name, std::span<const std::string_view> cells) {
  std::vector<double> values;
  std::size_t words = 0;
  std::size_t localised = 0;
  bool written_like_ids = false;
  bool fractions = false;
  for (const std::string_view cell : cells) {
    if (cell.find('|') != std::string_view::npos) return ColumnKind::list;
    if (const auto number = to_number(cell)) {
      values.push_back(*number);
      fractions = fractions || *number != std::floor(*number);
      written_like_ids = written_like_ids || is_written_like_an_id(cell);
    } else if (is_localised_number(cell)) {
      ++localised;
    } else if (!is_missing(cell) && !is_infinity(cell)) {
      ++words;
    }
  }
  // A stray word among numbers is a fault to report, not a reason to treat each number as a name.
  if (values.size() + localised == 0 || words * 100 > values.size() + localised) return ColumnKind::category;
  const std::vector<std::string> name_words = words_of(name);
  if (localised != 0) return names_an_id(name_words) ? ColumnKind::category : ColumnKind::number;
  if (fractions && !is_among(name_words.back(), {"id", "code"})) return ColumnKind::number;
  if (written_like_ids || names_an_id(name_words)) return ColumnKind::category;
  return names_a_quantity(name_words) || is_quantity(std::move(values)) ? ColumnKind::number
                                                                        : ColumnKind::category;
}

}  // namespace holdall::detail
