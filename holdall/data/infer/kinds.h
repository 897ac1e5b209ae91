// Internal: the kind that follows from what a column holds. docs/columns.md states the rules.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/infer/statistics.h"
#include "holdall/data/infer/value_survey.h"

namespace holdall::detail {

/// All that is known of a column before its second look.
struct ColumnEvidence {
  ColumnStatistics all;
  /// By source.
  std::vector<SourceStatistics> sources;
  /// By the user, or by a well-known name.
  std::optional<ColumnKind> chosen;
  /// Otherwise its name is made up.
  bool is_named = true;
};

/// The kind by the statistics alone. Nothing for whole numbers that may be ids or amounts.
std::optional<ColumnKind> evident_kind(std::string_view name, const ColumnEvidence& evidence);

/// Whether it holds dates, or numbers that may stand for times.
bool may_hold_times(std::string_view name, const ColumnEvidence& evidence);
/// `none` unless it does hold times.
TimeFormat time_format_of(std::string_view name, const ColumnEvidence& evidence, const ValueSurvey& survey);

/// For a column without an evident kind, sets its `kind` and `has_both_readings`.
void settle_whole_numbers(Column& column, const ColumnEvidence& evidence, const ValueSurvey& survey);

/// The length that nearly all of the column's lists have, or else 0.
int vector_length(const ColumnStatistics& statistics);

/// Whether all cells are 0 and 1, true and false, or yes and no.
bool holds_flags(const ColumnStatistics& statistics);

/// One of the values, if they are numbers with one unit, such as 12 kg, and otherwise empty.
std::string_view number_with_unit(const TypedColumn& values);

}  // namespace holdall::detail
