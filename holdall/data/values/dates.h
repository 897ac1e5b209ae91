// Internal: dates and times, as seconds since 1970 in UTC.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "holdall/data/options.h"
#include "holdall/data/values/value.h"

namespace holdall::detail {

struct Date {
  /// Since 1970. A time with a zone counts in UTC.
  double seconds = 0;
  /// Unset for a day without a time.
  std::optional<bool> has_zone;
};

/// Such as 2024-05-17T08:30:00+02:00, 20240517T083000, 17.05.2024, 17-May-24, May 17, 2024 or 5/17/2024 8:30
/// AM. Without an order, a date with slashes must tell by itself which number is the day.
std::optional<Date> to_date(std::string_view cell, std::optional<DateOrder> order);
/// In either order.
bool is_date(std::string_view cell);
/// The same for a value whose type is a date or a time.
Date date_of(Value value);
/// Such a value as 2024-05-17, or as 2024-05-17 08:30:00.
std::string date_text(Value value);

/// The seconds of 08:30:00, or of "2 days 08:30:00" as pandas writes a duration.
std::optional<double> to_duration(std::string_view cell);

/// A number that is a time in just this format.
std::optional<double> time_in_format(double number, TimeFormat format);
/// The same, or with `latest`, the latest time in training, a time in any other format that the number fits.
std::optional<double> time_of_number(double number, TimeFormat format, std::optional<double> latest);

enum class CalendarPart : std::uint8_t { month, weekday, hour };

constexpr auto enum_names(CalendarPart) {
  return std::to_array<std::string_view>({"month", "weekday", "hour"});
}

/// The features that a column of that format gives beside its number.
std::span<const CalendarPart> calendar_parts(TimeFormat format);

/// January and Monday are 1.
unsigned part_of(double moment, CalendarPart part);

}  // namespace holdall::detail
