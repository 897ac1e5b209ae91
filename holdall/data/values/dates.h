// Internal: dates and times, as seconds since 1970 in UTC.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "holdall/data/options.h"

namespace holdall::detail {

/// Such as 2024-05-17T08:30:00+02:00, 17.05.2024, 17-May-24, May 17, 2024 or 5/17/2024 8:30 AM. Without an
/// order, a date with slashes must tell by itself which number is the day.
std::optional<double> to_date(std::string_view cell, std::optional<DateOrder> order);

/// In either order.
bool is_date(std::string_view cell);

/// A number in a column of that format.
std::optional<double> moment_of(double number, TimeFormat format);

enum class CalendarPart : std::uint8_t { month, weekday, hour };

constexpr auto enum_names(CalendarPart) {
  return std::to_array<std::string_view>({"month", "weekday", "hour"});
}

/// The features that a column of that format gives beside its number.
std::span<const CalendarPart> calendar_parts(TimeFormat format);

/// The name of that feature's table.
std::string calendar_table(const std::string& column_table, CalendarPart part);

/// January and Monday are 1.
unsigned part_of(double moment, CalendarPart part);

}  // namespace holdall::detail
