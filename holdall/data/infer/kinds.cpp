#include "holdall/data/infer/kinds.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>
#include <set>
#include <string>
#include <vector>

#include "holdall/base/text.h"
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

// "store_num" and "price_plan" have a quantity's word too.
bool surely_names_a_quantity(const std::vector<std::string>& words) {
  const bool counts = words.size() > 1 && is_among(words.front(), {"n", "num", "total"});
  return counts || (!is_among(words.back(), {"n", "num"}) && names_a_quantity({words.back()}));
}

bool names_a_time(const std::vector<std::string>& words) {
  return !names_an_id(words) && std::ranges::any_of(words, [](const std::string& word) {
    return is_among(word, {"at", "created", "date", "datetime", "day", "dt", "epoch", "hour", "time",
                           "timestamp", "ts", "unix", "updated"});
  });
}

bool names_row_numbers(const std::vector<std::string>& words) {
  return words.size() <= 2 && is_among(words.front(), {"index", "idx", "row", "rownum", "rowid", "unnamed"});
}

// Whether whole numbers are counts or measurements. Neighbouring values of those are about equally common,
// and they crowd at the low end; the popularity of an id says nothing about the next one's.
bool looks_like_counts(const ValueSurvey& survey) {
  if (survey.lowest > 1 || survey.quantile(0.5) > survey.quantile(0.99) / 5) return false;
  double roughness = 0;
  double values = 0;
  for (std::size_t value = 4; value + 1 < survey.small.size(); ++value) {
    const auto count = static_cast<double>(survey.small.at(value));
    const double neighbours =
        static_cast<double>(survey.small.at(value - 1) + survey.small.at(value + 1)) / 2;
    if (count == 0) continue;
    roughness += (count - neighbours) * (count - neighbours) / (count + neighbours / 2);
    ++values;
  }
  // Chance alone gives about 1. What lies beyond that grows with the rows, so it is taken for a fixed number.
  constexpr double kRows = 50'000;
  return values != 0 &&
         (roughness / values - 1) * std::min(1.0, kRows / static_cast<double>(survey.numbers)) < 1;
}

bool holds_lists(const ColumnStatistics& all) {
  const std::int64_t lists = all.cells[Shape::list];
  const std::int64_t others = all.cells.numbers() + all.cells.words();
  if (all.is_declared(ColumnKind::list) || all.enclosed_lists > others) return true;
  // A few bars among numbers are faults, unless all are whole, as ids are.
  const bool are_stray = all.cells.are_numbers() && lists * 100 <= others &&
                         all.cells[Shape::amount] + all.items[Shape::amount] + all.items.words() != 0;
  return lists > all.enclosed_lists && !are_stray;
}

bool holds_vectors(const ColumnStatistics& all, const std::vector<std::string>& words) {
  const bool are_ids = all.items[Shape::amount] + all.items[Shape::doubtful] == 0 && names_an_id(words);
  const bool are_all_lists = (all.cells.numbers() + all.cells.words()) * 100 <= all.cells[Shape::list];
  return all.float_items * 100 > all.items.numbers() && all.items.are_numbers() && are_all_lists &&
         !are_ids && vector_length(all) != 0;
}

}  // namespace

std::optional<ColumnKind> evident_kind(std::string_view name, const ColumnEvidence& evidence) {
  const ColumnStatistics& all = evidence.all;
  if (evidence.chosen) return evidence.chosen;
  if (name.ends_with(":token_seq")) return ColumnKind::list;
  if (name.ends_with(":float") || all.is_declared(ColumnKind::number)) return ColumnKind::number;
  if (all.is_declared(ColumnKind::category)) return ColumnKind::category;
  const std::vector<std::string> words = words_of(name);
  if (holds_lists(all)) return holds_vectors(all, words) ? ColumnKind::vector : ColumnKind::list;
  if (words.back() == "ids" && std::ranges::any_of(evidence.sources, &SourceStatistics::digit_joining_marks))
    return ColumnKind::list;
  if (name.ends_with(":token") || !all.cells.are_numbers()) return ColumnKind::category;
  if (all.cells[Shape::amount] != 0)
    return is_among(words.back(), {"id", "code"}) ? ColumnKind::category : ColumnKind::number;
  if (all.written_like_ids * 100 > all.cells.numbers() || names_an_id(words) || names_row_numbers(words))
    return ColumnKind::category;
  if (surely_names_a_quantity(words)) return ColumnKind::number;
  return holds_flags(all) && !names_a_quantity(words) ? std::optional(ColumnKind::category) : std::nullopt;
}

bool may_hold_times(std::string_view name, const ColumnEvidence& evidence) {
  const ShapeCounts& cells = evidence.all.cells;
  const std::int64_t dates = cells[Shape::date];
  if (evidence.chosen.value_or(ColumnKind::number) != ColumnKind::number ||
      (!evidence.chosen && evidence.all.declared != 0) || dates + cells.numbers() == 0 ||
      (cells.words() - dates + cells[Shape::list]) * 100 > dates + cells.numbers())
    return false;
  // To call a number a number leaves it one.
  return dates != 0 || (!evidence.chosen && (!evidence.is_named || names_a_time(words_of(name))));
}

TimeFormat time_format_of(std::string_view name, const ColumnEvidence& evidence, const ValueSurvey& survey) {
  using enum TimeFormat;
  const std::int64_t dates = evidence.all.cells[Shape::date];
  const std::int64_t numbers = survey.numbers;
  const std::int64_t recent = survey.recent_as(evidence.is_named || dates != 0 ? none : unix_time);
  if (dates + recent == 0 || (numbers - recent) * 100 > dates + numbers) return none;
  if (dates != 0) return survey.times_of_day != 0 ? date_time : date;
  // Without a name it takes seconds, and many of them, as long ids may pass for nanoseconds.
  if (!evidence.is_named) return survey.highest <= 1e10 && survey.distinct >= 20 ? unix_time : none;
  for (const TimeFormat format : {yyyymmdd, yymmddhh, yyyymmddhh}) {
    if (survey.recent_as(format) == numbers && (format != yyyymmdd || words_of(name).back() != "hour"))
      return format;
  }
  return recent == numbers && survey.times_of_day == 0 ? date : unix_time;
}

void settle_whole_numbers(Column& column, const ColumnEvidence& evidence, const ValueSurvey& survey) {
  constexpr std::int64_t kFewValues = 12;
  const std::int64_t rows = evidence.all.cells.all();
  const std::int64_t missing = rows - survey.numbers;
  const std::int64_t distinct = survey.distinct - (missing != 0 ? 1 : 0);
  const std::int64_t recurring = survey.recurring - (missing > 1 ? missing : 0);
  const bool is_named_so = names_a_quantity(words_of(column.name));
  const bool are_row_numbers = !is_named_so && distinct == rows && rows >= 100 &&
                               survey.highest - survey.lowest + 1 == static_cast<double>(rows);
  // As a category, a column of values that hardly recur could teach nothing.
  const bool is_amount = survey.fractions != 0 || is_named_so || survey.lowest < -1 ||
                         distinct * 10 > survey.numbers * 8 ||
                         (distinct > kFewValues && looks_like_counts(survey));
  column.kind =
      is_amount && (!are_row_numbers || survey.fractions != 0) ? ColumnKind::number : ColumnKind::category;
  // With few values, either reading gives each its own row.
  column.has_both_readings =
      survey.fractions == 0 && distinct > kFewValues && recurring * 10 >= survey.numbers;
}

int vector_length(const ColumnStatistics& statistics) {
  if (statistics.filled_lists == 0) return 0;
  const double mean =
      static_cast<double>(statistics.items.all()) / static_cast<double>(statistics.filled_lists);
  for (const std::int64_t length : {statistics.longest_list, statistics.shortest_list}) {
    if (std::abs(mean / static_cast<double>(length) - 1) <= 0.005) return static_cast<int>(length);
  }
  return 0;
}

bool holds_flags(const ColumnStatistics& statistics) {
  const ShapeCounts& cells = statistics.cells;
  const std::int64_t flags = cells[Shape::bit] + cells[Shape::flag];
  return flags != 0 && flags + cells[Shape::empty] + cells[Shape::missing] == cells.all();
}

std::string_view number_with_unit(const TypedColumn& values) {
  constexpr std::string_view kDigits = "0123456789";
  std::set<std::string_view> amounts;
  std::set<std::pair<std::string_view, std::string_view>> units;
  std::string_view example;
  for (std::size_t code = 0; code < std::min<std::size_t>(values.values(), 1000); ++code) {
    const std::string_view cell = values.value(code).bytes;
    if (values.value(code).type != ValueType::text) return {};
    if (is_missing_number(cell)) continue;
    const std::size_t first = cell.find_first_of(kDigits);
    if (first == std::string_view::npos) return {};
    const std::string_view amount = cell.substr(first, cell.find_last_of(kDigits) + 1 - first);
    std::string_view before = trim(cell.substr(0, first));
    if (before.starts_with('-')) before.remove_prefix(1);
    // Letters before digits make an id, as in "u17".
    const bool is_currency = before.empty() || std::isalpha(static_cast<unsigned char>(before.front())) == 0;
    if (!is_currency || before == "#" || !is_any_number(amount)) return {};
    units.emplace(before, cell.substr(first + amount.size()));
    amounts.insert(amount);
    example = cell;
  }
  return units.size() == 1 && amounts.size() > 20 && !amounts.contains(example) && !to_number(example)
             ? example
             : "";
}

}  // namespace holdall::detail
