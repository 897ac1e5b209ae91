#include "holdall/data/infer/kinds.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "holdall/base/text.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/words.h"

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
  return is_among(words.back(), {"id",        "ids",  "uid",  "iid",      "userid", "itemid",  "movieid",
                                 "productid", "adid", "key",  "code",     "zip",    "zipcode", "postcode",
                                 "sku",       "hash", "type", "category", "user",   "item",    "movie",
                                 "product",   "ip",   "uuid", "guid"}) ||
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

bool names_a_time(const std::vector<std::string>& words) {
  return !names_an_id(words) && std::ranges::any_of(words, [](const std::string& word) {
    return is_among(word, {"at", "created", "date", "datetime", "day", "dt", "epoch", "hour", "time",
                           "timestamp", "ts", "unix", "updated"});
  });
}

bool are_row_numbers(const std::vector<std::string>& words, std::span<const double> values) {
  if (words.size() <= 2 && is_among(words.front(), {"index", "idx", "row", "rownum", "rowid", "unnamed"}))
    return true;
  return values.size() >= 100 && !names_a_quantity(words) &&
         std::ranges::adjacent_find(values, [](double first, double next) { return next != first + 1; }) ==
             values.end();
}

// From 1985 to 2039, which few ids keep to.
bool is_recent(std::optional<double> moment) { return moment && *moment >= 4.7e8 && *moment < 2.2e9; }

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
  if (name.ends_with(":token_seq")) return ColumnKind::list;
  if (name.ends_with(":float")) return ColumnKind::number;
  for (const std::string_view cell : cells) {
    if (cell.find('|') != std::string_view::npos) return ColumnKind::list;
    if (const auto number = to_number(without_comma_zero(cell))) {
      values.push_back(*number);
      fractions = fractions || *number != std::floor(*number);
      written_like_ids = written_like_ids || is_written_like_an_id(cell);
    } else if (is_localised_number(cell)) {
      ++localised;
    } else if (!is_missing_number(cell) && !is_infinity(cell)) {
      ++words;
    }
  }
  // A stray word among numbers is a fault to report, not a reason to treat each number as a name.
  if (name.ends_with(":token") || values.size() + localised == 0 || words * 100 > values.size() + localised)
    return ColumnKind::category;
  const std::vector<std::string> name_words = words_of(name);
  if (localised != 0) return names_an_id(name_words) ? ColumnKind::category : ColumnKind::number;
  if (fractions && !is_among(name_words.back(), {"id", "code"})) return ColumnKind::number;
  if (written_like_ids || names_an_id(name_words) || are_row_numbers(name_words, values))
    return ColumnKind::category;
  return names_a_quantity(name_words) || is_quantity(std::move(values)) ? ColumnKind::number
                                                                        : ColumnKind::category;
}

TimeFormat infer_time_format(std::string_view name, bool is_named, std::span<const std::string_view> cells) {
  std::vector<double> numbers;
  std::size_t dates = 0;
  std::size_t others = 0;
  bool has_times_of_day = false;
  for (const std::string_view cell : cells) {
    if (const auto number = to_number(cell)) {
      numbers.push_back(*number);
    } else if (is_date(cell)) {
      ++dates;
      const double moment =
          to_date(cell, DateOrder::day_first).value_or(to_date(cell, DateOrder::month_first).value_or(0));
      has_times_of_day = has_times_of_day || std::fmod(moment, 86400) != 0;
    } else if (const auto local = with_either_mark(cell)) {
      // A number that the two marks read differently is too small for a time.
      numbers.push_back(*local);
    } else if (!is_missing_number(cell) && ++others * 100 > cells.size()) {
      return TimeFormat::none;
    }
  }
  if (dates != 0 && (others + numbers.size()) * 100 <= dates)
    return has_times_of_day ? TimeFormat::date_time : TimeFormat::date;
  if (numbers.empty() || dates + others != 0) return TimeFormat::none;
  const auto recent_as = [&](TimeFormat format) -> std::size_t {
    return std::ranges::count_if(numbers,
                                 [&](double number) { return is_recent(moment_of(number, format)); });
  };
  const std::vector<std::string> words = words_of(name);
  if (is_named && !names_a_time(words)) return TimeFormat::none;
  if (is_named && words.back() != "hour" && recent_as(TimeFormat::yyyymmdd) == numbers.size())
    return TimeFormat::yyyymmdd;
  if (is_named && std::ranges::min(numbers) >= 1e7 && recent_as(TimeFormat::yymmddhh) == numbers.size())
    return TimeFormat::yymmddhh;
  // Without a name it takes seconds, and many of them, as long ids may pass for nanoseconds.
  if (!is_named && (std::ranges::max(numbers) > 1e10 || std::set(numbers.begin(), numbers.end()).size() < 20))
    return TimeFormat::none;
  return recent_as(TimeFormat::unix_time) * 100 >= numbers.size() * 99 ? TimeFormat::unix_time
                                                                       : TimeFormat::none;
}

bool holds_flags(std::span<const std::string_view> cells) {
  const auto is_flag = [](std::string_view cell) {
    const std::string_view whole = without_zero_fraction(without_comma_zero(cell));
    return whole == "0" || whole == "1" || to_flag(cell).has_value();
  };
  return std::ranges::any_of(cells, is_flag) &&
         std::ranges::all_of(cells, [&](std::string_view cell) { return is_flag(cell) || is_missing(cell); });
}

std::string_view number_with_unit(std::span<const std::string_view> cells) {
  constexpr std::string_view kDigits = "0123456789";
  std::set<std::string_view> amounts;
  std::set<std::pair<std::string_view, std::string_view>> units;
  std::string_view example;
  for (const std::string_view cell : cells.first(std::min<std::size_t>(cells.size(), 1000))) {
    if (is_missing_number(cell)) continue;
    const std::size_t first = cell.find_first_of(kDigits);
    if (first == std::string_view::npos) return {};
    const std::string_view amount = cell.substr(first, cell.find_last_of(kDigits) + 1 - first);
    std::string_view before = trim(cell.substr(0, first));
    if (before.starts_with('-')) before.remove_prefix(1);
    // Letters before digits make an id, as in "u17".
    const bool is_currency = before.empty() || std::isalpha(static_cast<unsigned char>(before.front())) == 0;
    if (!is_currency || before == "#" || (!to_number(amount) && !is_localised_number(amount))) return {};
    units.emplace(before, cell.substr(first + amount.size()));
    amounts.insert(amount);
    example = cell;
  }
  return units.size() == 1 && amounts.size() > 20 && !amounts.contains(example) && !to_number(example)
             ? example
             : "";
}

}  // namespace holdall::detail
