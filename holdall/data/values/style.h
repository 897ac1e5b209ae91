// Internal: how one source writes its numbers and dates, and the numbers and times that its values then are.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "holdall/data/options.h"
#include "holdall/data/values/dates.h"
#include "holdall/data/values/value.h"

namespace holdall::detail {

/// What a source's cells say about one of two ways of writing, in the order of that enum's members.
struct WayEvidence {
  void operator+=(const WayEvidence& other);
  /// That of most cells which only one way can read.
  template <class Way>
  std::optional<Way> verdict() const {
    if (only[0] == only[1]) return {};
    return static_cast<Way>(only[0] > only[1] ? 0 : 1);
  }
  bool is_silent() const { return only[0] + only[1] == 0; }
  /// Whether more cells are needed to read those that there are.
  bool is_open() const { return is_silent() && doubtful != 0; }

  std::array<std::int64_t, 2> only{};
  /// The cells that the two ways read differently.
  std::int64_t doubtful = 0;
};

struct StyleEvidence {
  void add_number(std::string_view cell, std::int64_t uses);
  void add_date(std::string_view cell, std::int64_t uses);
  void operator+=(const StyleEvidence& other) {
    decimal += other.decimal;
    date_order += other.date_order;
  }

  WayEvidence decimal;
  WayEvidence date_order;
};

/// What is unset, nothing tells.
struct Style {
  std::optional<DecimalMark> decimal;
  std::optional<DateOrder> date_order;
  /// These are the training data's, as the source's own cells do not tell.
  bool is_decimal_borrowed = false;
  bool is_date_order_borrowed = false;
  /// Each cell is read with the mark that it fits: first a point, then `decimal`.
  bool takes_either_mark = false;
  /// Spreadsheets write semicolons where the comma is the decimal mark.
  bool has_semicolons = false;

  /// Whether "17,0" is the id 17 in any category.
  bool has_comma_zeros() const {
    return decimal == DecimalMark::comma || (has_semicolons && (!decimal || is_decimal_borrowed));
  }
};

struct Number {
  /// 12% is 12 here.
  double value = 0;
  bool is_percent = false;
};

/// NaN for a missing number, and nothing for a value that is no number. A duration is its seconds.
std::optional<Number> number_of(Value value, const Style& style);
/// A date or a time, or a number by `time_of_number`. The seconds are NaN if it is missing.
std::optional<Date> time_of(Value value, const Style& style, TimeFormat format, std::optional<double> latest);

/// Why a value is no number, or no time, as the end of a sentence about it.
std::string number_fault(Value value, const Style& style);
std::string time_fault(Value value, const Style& style);
/// Set if the value has been read by a guess that the user should know of, and likewise the end of a
/// sentence.
std::optional<std::string> number_doubt(Value value, const Style& style);
std::optional<std::string> time_doubt(Value value, const Style& style);

}  // namespace holdall::detail
