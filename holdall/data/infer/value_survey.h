// Internal: a second look at the columns whose statistics leave their kind open. It needs the sources'
// styles.
#pragma once

#include <array>
#include <vector>

#include "holdall/data/reading/stored_input.h"

namespace holdall::detail {

/// Like the statistics, it does not depend on the order of the rows.
struct ValueSurvey {
  static constexpr std::size_t kFormats = enum_names(TimeFormat{}).size();

  void operator+=(const ValueSurvey& other);
  /// A number that at least this share of the whole numbers do not exceed, to within a fifth.
  double quantile(double share) const;
  /// Of the numbers that are a time from 1985 to 2039 in the format, or with `none` in any.
  std::int64_t recent_as(TimeFormat format) const { return recent.at(static_cast<std::size_t>(format)); }

  /// Missing is one of the distinct values.
  std::int64_t distinct = 0;
  /// The cells whose value occurs more than once.
  std::int64_t recurring = 0;

  std::int64_t numbers = 0;
  std::int64_t fractions = 0;
  double lowest = std::numeric_limits<double>::max();
  double highest = std::numeric_limits<double>::lowest();
  /// How often each number from 0 on occurs, and how many lie in each quarter of an octave.
  std::array<std::int64_t, 1024> small{};
  std::array<std::int64_t, 256> by_size{};

  std::array<std::int64_t, kFormats> recent{};
  /// The latest of the recent times, in each format. Dates count as `none`.
  std::array<double, kFormats> latest{};
  /// Dates, and times in any format, that are not at midnight.
  std::int64_t times_of_day = 0;
  std::int64_t with_zone = 0;
  std::int64_t without_zone = 0;
};

struct SurveyRequest {
  std::size_t column = 0;
  bool counts_values = false;
  bool reads_numbers = false;
  bool reads_times = false;
};

/// A collective. The values are counted as the ids that the schema's columns make of them.
std::vector<ValueSurvey> survey_values(const StoredInput& input, const Schema& schema,
                                       std::span<const SurveyRequest> requests, const DataOptions& data);

}  // namespace holdall::detail
