#include "holdall/data/values/dates.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "holdall/base/text.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

constexpr double kDaySeconds = 86400;

class DateScanner {
 public:
  explicit DateScanner(std::string_view text) : rest_(text) {}

  bool is_at_end() const { return rest_.empty(); }
  std::size_t digits_ahead() const { return std::min(rest_.find_first_not_of("0123456789"), rest_.size()); }

  /// The letter, or 0 if it is none of those.
  char take_one_of(std::string_view letters) {
    if (rest_.empty() || letters.find(rest_.front()) == std::string_view::npos) return '\0';
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  bool take(std::string_view lowercase_word) {
    if (!equal_in_any_case(rest_.substr(0, lowercase_word.size()), lowercase_word)) return false;
    rest_.remove_prefix(lowercase_word.size());
    return true;
  }

  /// Up to `most` digits, or -1 if there are fewer than `fewest`.
  int number(std::size_t fewest, std::size_t most) {
    const std::size_t digits = std::min(digits_ahead(), most);
    if (digits < fewest) return -1;
    int value = 0;
    for (const char digit : rest_.substr(0, digits)) value = value * 10 + (digit - '0');
    rest_.remove_prefix(digits);
    return value;
  }

  int month_name() {
    constexpr auto kMonths =
        std::to_array<std::string_view>({"january", "february", "march", "april", "may", "june", "july",
                                         "august", "september", "october", "november", "december"});
    for (int month = 0; month < 12; ++month) {
      if (take(kMonths.at(month)) || (month == 8 && take("sept")) || take(kMonths.at(month).substr(0, 3)))
        return month + 1;
    }
    return -1;
  }

  int year(bool may_be_short) {
    if (digits_ahead() == 4) return number(4, 4);
    if (digits_ahead() != 2 || !may_be_short) return -1;
    const int short_year = number(2, 2);
    return short_year + (short_year < 69 ? 2000 : 1900);
  }

  /// All that follows the date, in seconds after midnight UTC.
  std::optional<double> time_of_day() {
    if (is_at_end()) return 0;
    if (!take(", ") && take_one_of("T ") == '\0') return {};
    int hour = number(1, 2);
    const int minute = take(":") ? number(2, 2) : -1;
    double second = take(":") ? number(2, 2) : 0;
    if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || second < 0 || second > 60) return {};
    if (take_one_of(".,") != '\0') {
      second += to_number("0." + std::string(rest_.substr(0, digits_ahead()))).value_or(0);
      rest_.remove_prefix(digits_ahead());
    }
    take(" ");
    if (const bool is_afternoon = take("pm"); is_afternoon || take("am")) {
      if (hour > 12) return {};
      hour = hour % 12 + (is_afternoon ? 12 : 0);
      take(" ");
    }
    const double seconds = hour * 3600 + minute * 60 + second;
    if (is_at_end() || take("z") || take("utc") || take("gmt"))
      return is_at_end() ? std::optional(seconds) : std::nullopt;
    const char sign = take_one_of("+-");
    const int zone_hours = number(2, 2);
    const int zone_minutes = take(":") || !is_at_end() ? number(2, 2) : 0;
    if (sign == '\0' || zone_hours < 0 || zone_minutes < 0 || !is_at_end()) return {};
    return seconds - (sign == '-' ? -1 : 1) * (zone_hours * 3600 + zone_minutes * 60);
  }

 private:
  std::string_view rest_;
};

std::optional<double> moment_at(int year, int month, int day, std::optional<double> seconds) {
  if (year < 0 || month < 0 || day < 0 || !seconds) return {};
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return {};
  return static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) * kDaySeconds + *seconds;
}

std::optional<double> date_from_year(DateScanner text) {
  const int year = text.number(4, 4);
  const char separator = text.take_one_of("-/.");
  const int month = separator == '\0' ? -1 : text.number(1, 2);
  const int day = text.take({&separator, 1}) ? text.number(1, 2) : -1;
  return moment_at(year, month, day, text.time_of_day());
}

std::optional<double> date_from_month_name(DateScanner text) {
  const int month = text.month_name();
  const int day = text.take(" ") || text.take(". ") ? text.number(1, 2) : -1;
  const int year = text.take(", ") || text.take(" ") ? text.year(false) : -1;
  return moment_at(year, month, day, text.time_of_day());
}

}  // namespace

std::optional<double> to_date(std::string_view cell, std::optional<DateOrder> order) {
  DateScanner text(cell);
  const std::size_t first_digits = text.digits_ahead();
  if (first_digits == 4) return date_from_year(text);
  if (first_digits == 0) return date_from_month_name(text);
  const int first = text.number(1, 2);
  const char separator = text.take_one_of("-/. ");
  const std::size_t second_digits = text.digits_ahead();
  if (separator == '\0' || (separator == ' ' && second_digits != 0)) return {};
  const int second = second_digits == 0 ? text.month_name() : text.number(1, 2);
  // 24-01-31 may start with its year, and 1.2.10 is a version.
  const bool may_be_short =
      second_digits == 0 || separator == '/' || (separator == '.' && first_digits + second_digits == 4);
  const int year = text.take({&separator, 1}) ? text.year(may_be_short) : -1;
  const std::optional<double> seconds = text.time_of_day();
  const auto day_first = moment_at(year, second, first, seconds);
  if (second_digits == 0 || order == DateOrder::day_first || (separator == '.' && !order)) return day_first;
  const auto month_first = moment_at(year, first, second, seconds);
  if (order || !day_first) return month_first;
  return !month_first || month_first == day_first ? day_first : std::nullopt;
}

bool is_date(std::string_view cell) {
  return to_date(cell, DateOrder::day_first) || to_date(cell, DateOrder::month_first);
}

std::optional<double> moment_of(double number, TimeFormat format) {
  if (format == TimeFormat::yyyymmdd || format == TimeFormat::yymmddhh) {
    if (number < 0 || number >= 1e8 || number != std::floor(number)) return {};
    const int digits = static_cast<int>(number);
    if (format == TimeFormat::yyyymmdd) return moment_at(digits / 10000, digits / 100 % 100, digits % 100, 0);
    if (digits % 100 > 23) return {};
    return moment_at(2000 + digits / 1'000'000, digits / 10000 % 100, digits / 100 % 100,
                     digits % 100 * 3600);
  }
  // A smaller one among dates is a spreadsheet's count of days, or a mistake.
  if (format != TimeFormat::unix_time && std::abs(number) < 1e8) return {};
  // Milliseconds, microseconds or nanoseconds.
  for (int step = 0; step < 3 && std::abs(number) >= 1e11; ++step) number /= 1000;
  return std::abs(number) < 1e11 ? std::optional(number) : std::nullopt;
}

std::span<const CalendarPart> calendar_parts(TimeFormat format) {
  static constexpr std::array kParts = {CalendarPart::month, CalendarPart::weekday, CalendarPart::hour};
  if (format == TimeFormat::none) return {};
  return std::span(kParts).first(format == TimeFormat::date || format == TimeFormat::yyyymmdd ? 2 : 3);
}

std::string calendar_table(const std::string& column_table, CalendarPart part) {
  return column_table + '[' + std::string(name_of(part)) + ']';
}

unsigned part_of(double moment, CalendarPart part) {
  using namespace std::chrono;
  const sys_seconds time{seconds(static_cast<std::int64_t>(std::floor(moment)))};
  const sys_days day = floor<days>(time);
  if (part == CalendarPart::hour) return static_cast<unsigned>(floor<hours>(time - day).count());
  return part == CalendarPart::weekday ? weekday(day).iso_encoding()
                                       : static_cast<unsigned>(year_month_day(day).month());
}

}  // namespace holdall::detail
