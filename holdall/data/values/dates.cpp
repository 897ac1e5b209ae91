#include "holdall/data/values/dates.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "holdall/base/text.h"
#include "holdall/data/values/numbers.h"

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

  /// A point or a comma with its digits, or else 0.
  double fraction() {
    if (take_one_of(".,") == '\0') return 0;
    const std::string_view digits = rest_.substr(0, digits_ahead());
    rest_.remove_prefix(digits.size());
    return to_number("0." + std::string(digits)).value_or(0);
  }

  /// All that follows the date, counted from midnight UTC.
  std::optional<Date> time_of_day() {
    if (is_at_end()) return Date{};
    if (!take(", ") && take_one_of("T _") == '\0') return {};
    const bool is_compact = digits_ahead() == 4 || digits_ahead() == 6;
    int hour = number(1, 2);
    const int minute = is_compact || take(":") ? number(2, 2) : -1;
    double second = (is_compact ? digits_ahead() != 0 : take(":")) ? number(2, 2) : 0;
    if (hour < 0 || hour > 24 || minute < 0 || minute > 59 || second < 0 || second > 60) return {};
    second += fraction();
    take(" ");
    if (const bool is_afternoon = take("pm"); is_afternoon || take("am")) {
      if (hour > 12) return {};
      hour = hour % 12 + (is_afternoon ? 12 : 0);
      take(" ");
    }
    const double seconds = hour * 3600 + minute * 60 + second;
    if (is_at_end()) return Date{seconds, false};
    if (take("z") || take("utc") || take("gmt"))
      return is_at_end() ? std::optional(Date{seconds, true}) : std::nullopt;
    const char sign = take_one_of("+-");
    const int zone_hours = number(2, 2);
    const int zone_minutes = take(":") || !is_at_end() ? number(2, 2) : 0;
    if (sign == '\0' || zone_hours < 0 || zone_minutes < 0 || !is_at_end()) return {};
    return Date{seconds - (sign == '-' ? -1 : 1) * (zone_hours * 3600 + zone_minutes * 60), true};
  }

 private:
  std::string_view rest_;
};

std::optional<Date> moment_at(int year, int month, int day, std::optional<Date> time) {
  if (year < 0 || month < 0 || day < 0 || !time) return {};
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return {};
  time->seconds += static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count()) * kDaySeconds;
  return time;
}

// Eight digits alone are a number, which only its column can show to be a date.
std::optional<Date> compact_date(DateScanner text) {
  const int year = text.number(4, 4);
  const int month = text.number(2, 2);
  const int day = text.number(2, 2);
  if (text.is_at_end() || year < 1900 || year > 2099) return {};
  return moment_at(year, month, day, text.time_of_day());
}

// `digits` are YYYYMMDD, and then two for each of the hour, the minute and the second that there are.
std::optional<double> compact_time(double digits, int clock_parts) {
  const double all = digits * std::pow(100, 3 - clock_parts);
  if (all < 1900e10 || all >= 2100e10 || digits != std::floor(digits)) return {};
  const auto pair = [whole = static_cast<std::int64_t>(all)](std::int64_t unit) {
    return static_cast<int>(whole / unit % 100);
  };
  if (pair(10000) > 23 || pair(100) > 59 || pair(1) > 59) return {};
  const auto date = moment_at(static_cast<int>(all / 1e10), pair(100'000'000), pair(1'000'000),
                              Date{pair(10000) * 3600.0 + pair(100) * 60 + pair(1)});
  return date ? std::optional(date->seconds) : std::nullopt;
}

std::optional<Date> date_from_year(DateScanner text) {
  const int year = text.number(4, 4);
  const char separator = text.take_one_of("-/.");
  const int month = separator == '\0' ? -1 : text.number(1, 2);
  const int day = text.take({&separator, 1}) ? text.number(1, 2) : -1;
  return moment_at(year, month, day, text.time_of_day());
}

std::optional<Date> date_from_month_name(DateScanner text) {
  const int month = text.month_name();
  const int day = text.take(" ") || text.take(". ") ? text.number(1, 2) : -1;
  const int year = text.take(", ") || text.take(" ") ? text.year(false) : -1;
  return moment_at(year, month, day, text.time_of_day());
}

}  // namespace

std::optional<Date> to_date(std::string_view cell, std::optional<DateOrder> order) {
  DateScanner text(cell);
  const std::size_t first_digits = text.digits_ahead();
  if (first_digits == 4) return date_from_year(text);
  if (first_digits == 8) return compact_date(text);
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
  const std::optional<Date> time = text.time_of_day();
  const auto day_first = moment_at(year, second, first, time);
  if (second_digits == 0 || order == DateOrder::day_first || (separator == '.' && !order)) return day_first;
  const auto month_first = moment_at(year, first, second, time);
  if (order || !day_first) return month_first;
  return !month_first || first == second ? day_first : std::nullopt;
}

bool is_date(std::string_view cell) {
  return to_date(cell, DateOrder::day_first) || to_date(cell, DateOrder::month_first);
}

Date date_of(Value value) {
  const auto [seconds, nanoseconds] = value.as<Instant>();
  // Summed as `to_date` sums them, so that both give the same bits.
  const std::int64_t in_day = (seconds % 86400 + 86400) % 86400;
  const double second = static_cast<double>(in_day % 60) + static_cast<double>(nanoseconds) / 1e9;
  return {static_cast<double>(seconds - in_day) + (static_cast<double>(in_day - in_day % 60) + second),
          value.type == ValueType::date ? std::nullopt : std::optional(value.type == ValueType::utc_time)};
}

std::string date_text(Value value) {
  using namespace std::chrono;
  const Instant instant = value.as<Instant>();
  if (!instant.has_calendar_year()) return std::to_string(instant.seconds);
  const sys_seconds moment{seconds(instant.seconds)};
  const year_month_day date(floor<days>(moment));
  const hh_mm_ss time(moment - floor<days>(moment));
  std::string text = fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                                 static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
  if (value.type == ValueType::date) return text;
  text +=
      fmt::format(" {:02}:{:02}:{:02}", time.hours().count(), time.minutes().count(), time.seconds().count());
  return instant.nanoseconds == 0 ? text : text + fmt::format(".{:09}", instant.nanoseconds);
}

std::optional<double> to_duration(std::string_view cell) {
  double days = 0;
  if (const std::size_t word = cell.find(" day"); word != std::string_view::npos) {
    const std::optional<double> number = to_number(cell.substr(0, word));
    if (!number) return {};
    days = *number;
    cell.remove_prefix(std::min(cell.find_first_not_of("s, +", word + 4), cell.size()));
    if (cell.empty()) return days * kDaySeconds;
  }
  DateScanner text(cell);
  const int hours = text.number(1, 3);
  const int minutes = text.take(":") ? text.number(2, 2) : -1;
  const int seconds = text.take(":") ? text.number(2, 2) : -1;
  const double fraction = text.fraction();
  if (hours < 0 || minutes < 0 || minutes > 59 || seconds < 0 || seconds > 59 || !text.is_at_end()) return {};
  return days * kDaySeconds + hours * 3600 + minutes * 60 + seconds + fraction;
}

std::optional<double> time_in_format(double number, TimeFormat format) {
  if (format == TimeFormat::yyyymmddhh) return compact_time(number, 1);
  if (format == TimeFormat::yymmddhh) return number < 0 ? std::nullopt : compact_time(2e9 + number, 1);
  if (format == TimeFormat::yyyymmdd) {
    if (number < 0 || number >= 1e8 || number != std::floor(number)) return {};
    const int digits = static_cast<int>(number);
    const auto date = moment_at(digits / 10000, digits / 100 % 100, digits % 100, Date{});
    return date ? std::optional(date->seconds) : std::nullopt;
  }
  // A smaller one among dates is a spreadsheet's count of days, or a mistake.
  if (format != TimeFormat::unix_time && std::abs(number) < 1e8) return {};
  // Milliseconds, microseconds or nanoseconds.
  for (int step = 0; step < 3 && std::abs(number) >= 1e11; ++step) number /= 1000;
  return std::abs(number) < 1e11 ? std::optional(number) : std::nullopt;
}

std::optional<double> time_of_number(double number, TimeFormat format, std::optional<double> latest) {
  const bool is_compact = format >= TimeFormat::yyyymmdd;
  const std::optional<double> own = time_in_format(number, format);
  if (!latest || (own && is_compact)) return own;
  // Around 1970, a small unit's numbers are as short as a larger one's for a far year.
  constexpr double kYear2100 = 4.1e9;
  const bool is_far =
      own && std::abs(*own) > kYear2100 && !compact_time(number, 2) && !compact_time(number, 3);
  if (is_far && std::abs(*own) < 1e11) return *own / 1000;
  if (number >= 1e7 && number < 1e8) {
    if (const auto day = compact_time(number, 0)) return day;
    // Where days are written so, a wrong one must not pass for an hour.
    const auto hour = format == TimeFormat::yyyymmdd ? own : time_in_format(number, TimeFormat::yymmddhh);
    return hour ? hour : own;
  }
  for (const int clock_parts : {2, 3}) {
    if (const auto time = compact_time(number, clock_parts)) return time;
  }
  const std::optional<double> unix_time = is_compact ? time_in_format(number, TimeFormat::date_time) : own;
  // 2024051708 is an hour of 2024, or a second of 2034.
  const std::optional<double> hour = compact_time(number, 1);
  if (!hour || !unix_time) return unix_time;
  return std::abs(*hour - *latest) < std::abs(*unix_time - *latest) ? hour : unix_time;
}

std::span<const CalendarPart> calendar_parts(TimeFormat format) {
  static constexpr std::array kParts = {CalendarPart::month, CalendarPart::weekday, CalendarPart::hour};
  if (format == TimeFormat::none) return {};
  return std::span(kParts).first(format == TimeFormat::date || format == TimeFormat::yyyymmdd ? 2 : 3);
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
