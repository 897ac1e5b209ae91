#include "holdall/data/infer/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "holdall/data/values/ids.h"
#include "holdall/data/values/lists.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/sparse_cells.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {
namespace {

// Classes of bytes, as bits. The lowest are the positions in `kListMarks`.
constexpr unsigned kMarkBits = (1U << kListMarks.size()) - 1;
constexpr unsigned kBarBit = 1;
constexpr unsigned kDigitBit = 1U << 8;
// Not e, which may start an exponent.
constexpr unsigned kLetterBit = 1U << 9;
constexpr unsigned kExponentBit = 1U << 10;
constexpr unsigned kOtherBit = 1U << 11;

constexpr auto kByteClasses = [] {
  std::array<std::uint16_t, 256> classes{};
  for (int byte = 0; byte < 256; ++byte) {
    const int lower = byte | 0x20;
    classes.at(byte) = is_digit(static_cast<char>(byte)) ? kDigitBit
                       : lower == 'e'                    ? kExponentBit
                       : lower >= 'a' && lower <= 'z'    ? kLetterBit
                                                         : kOtherBit;
  }
  for (std::size_t mark = 0; mark < kListMarks.size(); ++mark) classes.at(kListMarks[mark]) = 1U << mark;
  return classes;
}();

unsigned classes_of(std::string_view text) {
  unsigned classes = 0;
  for (const unsigned char byte : text) {
    classes |= kByteClasses[byte];
    // Looking up the bytes as vectors is slower.
    asm("" : "+r"(classes));
  }
  return classes;
}

// Letters and digits alone, but no number with an exponent, and no date such as 20240517T0830.
bool is_plain_word(std::string_view cell, unsigned classes) {
  return (classes & ~kExponentBit) == (kDigitBit | kLetterBit) && (cell.size() < 13 || cell[8] != 'T');
}

class StatisticsBuilder {
 public:
  explicit StatisticsBuilder(bool is_list) : is_list_(is_list) {}

  [[gnu::noinline]] void add(Value value, unsigned classes, std::int64_t uses) {
    uses_ = uses;
    if (value.type == ValueType::sparse) return add_sparse(value);
    const unsigned marks = classes & kMarkBits;
    if (value.type == ValueType::list) return add_list(splitter_.declared(value), true);
    if ((classes & kOtherBit) != 0 &&
        (is_list_ ? is_bracketed(value.bytes) : is_surely_bracketed(value.bytes)))
      return add_list(splitter_.bracketed(value.bytes), true);
    if (marks != 0) {
      const unsigned likeliest = marks & -marks;
      own_.joining_marks |= likeliest;
      own_.digit_joining_marks |= (classes & ~kMarkBits) == kDigitBit ? likeliest : 0;
      all_.inner_marks |= marks & ~likeliest;
      if (is_list_ || likeliest == kBarBit)
        return add_list(splitter_.joined(value.bytes, kListMarks.substr(std::countr_zero(marks), 1)), false);
    }
    const Shape shape = shape_of(value, classes);
    all_.cells[shape] += uses;
    if (shape == Shape::bit || shape == Shape::flag || (value.bytes.size() <= 2 && is_short_label(value)))
      all_.labels += uses;
  }

  BlockStatistics result;

 private:
  static bool is_short_label(Value value) {
    return value.type == ValueType::text &&
           (value.bytes == "-1" || (value.bytes.size() == 1 && to_short_flag(value.bytes)));
  }

  void add_sparse(Value line) {
    all_.cells[Shape::list] += uses_;
    SparseLine cells(line.bytes);
    while (const SparseCell* cell = cells.next())
      all_.longest_list = std::max(all_.longest_list, std::int64_t{cell->field} + 1);
  }

  void add_list(std::span<const Value> items, bool is_enclosed) {
    all_.cells[Shape::list] += uses_;
    all_.enclosed_lists += is_enclosed ? uses_ : 0;
    own_.has_enclosed_lists = own_.has_enclosed_lists || is_enclosed;
    if (items.empty()) return;
    all_.filled_lists += uses_;
    all_.shortest_list = std::min(all_.shortest_list, std::ssize(items));
    all_.longest_list = std::max(all_.longest_list, std::ssize(items));
    for (const Value item : items) {
      const bool is_written = item.type == ValueType::text || item.type == ValueType::numeral;
      const unsigned classes = is_written ? classes_of(item.bytes) : 0;
      all_.inner_marks |= classes & kMarkBits;
      const Shape shape = shape_of(item, classes);
      all_.items[shape] += uses_;
      const bool has_point =
          is_written && (classes & kOtherBit) != 0 && item.bytes.find('.') != std::string_view::npos;
      if (item.is_float() || shape == Shape::amount || (has_point && shape < Shape::infinity))
        all_.float_items += uses_;
    }
  }

  Shape shape_of(Value value, unsigned classes) {
    switch (value.type) {
      case ValueType::text: return shape_of_text(value.bytes, classes);
      case ValueType::numeral:
        return is_digits(value.bytes) ? shape_of_digits(value.bytes) : shape_of_typed_number(value);
      case ValueType::int64:
        if (const auto whole = value.as<std::int64_t>(); whole >= 0) {
          std::size_t width = 1;
          for (std::int64_t rest = whole; rest >= 10; rest /= 10) ++width;
          add_width(width, false);
        }
        [[fallthrough]];
      case ValueType::float64:
      case ValueType::float32: return shape_of_typed_number(value);
      case ValueType::flag: return Shape::flag;
      case ValueType::date:
      case ValueType::local_time:
      case ValueType::utc_time: return Shape::date;
      case ValueType::duration: return shape_of_number(value.as<double>(), true);
      case ValueType::uuid: return Shape::uuid;
      case ValueType::absent: all_.absent += uses_; return Shape::empty;
      default: return Shape::word;
    }
  }

  void add_width(std::size_t width, bool is_padded) {
    const std::uint64_t bit = std::uint64_t{1} << std::min<std::size_t>(width, 63);
    own_.widths |= bit;
    own_.padded_widths |= is_padded ? bit : 0;
    all_.written_like_ids += is_padded || width > 16 ? uses_ : 0;
  }

  Shape shape_of_digits(std::string_view digits) {
    add_width(digits.size(), digits.size() > 1 && digits.front() == '0');
    const bool is_bit = digits.size() == 1 && digits.front() <= '1';
    all_.over_one += is_bit ? 0 : uses_;
    return is_bit ? Shape::bit : Shape::whole;
  }

  Shape shape_of_typed_number(Value value) {
    // A float's own digits are not needed to see whether it is whole.
    const std::optional<Number> number =
        value.type == ValueType::float32 ? Number{value.as<float>()} : number_of(value, {});
    if (!number || std::isnan(number->value)) return number ? Shape::empty : Shape::word;
    return std::abs(number->value) >= std::numeric_limits<double>::max()
               ? Shape::infinity
               : shape_of_number(number->value, false);
  }

  Shape shape_of_number(double number, bool is_amount) {
    all_.over_one += std::abs(number) > 1 ? uses_ : 0;
    if (is_amount || number != std::floor(number)) return Shape::amount;
    return number == 0 || number == 1 ? Shape::bit : Shape::whole;
  }

  static Shape shape_of_word(std::string_view cell) {
    constexpr std::size_t kLongestSpecial = 9;
    if (cell.size() > kLongestSpecial) return Shape::word;
    if (is_missing_number(cell))
      return cell.empty() ? Shape::empty : is_missing(cell) ? Shape::missing : Shape::placeholder;
    return to_flag(cell) ? Shape::flag : is_infinity(cell) ? Shape::infinity : Shape::word;
  }

  Shape shape_of_text(std::string_view cell, unsigned classes) {
    if (classes == kDigitBit) return shape_of_digits(cell);
    if ((classes & kDigitBit) == 0 || cell.front() == '#') return shape_of_word(cell);
    if (is_plain_word(cell, classes)) return Shape::word;
    // Most numbers end here. With three decimals, the point may separate thousands.
    if (const double number = to_short_number(cell);
        !std::isnan(number) && (cell.size() < 4 || cell[cell.size() - 4] != '.')) {
      own_.style.decimal.only.front() +=
          number != std::floor(number) || cell.find('.') != std::string_view::npos ? uses_ : 0;
      return shape_of_number(number, false);
    }
    const Amount amount = to_amount(cell);
    const std::optional<double> by_point = to_local_number(amount.number, DecimalMark::point);
    const std::int64_t doubtful = own_.style.decimal.doubtful;
    if (const auto number = by_point ? by_point : to_local_number(amount.number, DecimalMark::comma)) {
      own_.style.add_number(cell, uses_);
      if (amount.currency != 0) {
        all_.lowest_currency = std::min(all_.lowest_currency, amount.currency);
        all_.highest_currency = std::max(all_.highest_currency, amount.currency);
      }
      if (amount.is_percent) {
        all_.percents += uses_;
        all_.largest_percent = std::max(all_.largest_percent, std::abs(*number) / 100);
        return Shape::amount;
      }
      const Shape shape = shape_of_number(amount.is_negative ? -*number : *number, amount.currency != 0);
      return amount.currency == 0 && own_.style.decimal.doubtful != doubtful ? Shape::doubtful : shape;
    }
    if (is_uuid(cell)) return Shape::uuid;
    // Every date but a compact one has a separator near its start, and those with a month's name have a
    // space.
    if ((is_digit(cell.front()) || cell.find(' ') != std::string_view::npos) && is_date(cell)) {
      own_.style.add_date(cell, uses_);
      return Shape::date;
    }
    const std::optional<double> seconds = to_duration(cell);
    return seconds ? shape_of_number(*seconds, true) : Shape::word;
  }

  bool is_list_;
  std::int64_t uses_ = 0;
  ColumnStatistics& all_ = result.column;
  SourceStatistics& own_ = result.source;
  ListSplitter splitter_;
};

}  // namespace

void ShapeCounts::operator+=(const ShapeCounts& other) {
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
}

std::int64_t ShapeCounts::all() const {
  return std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
}

std::int64_t ShapeCounts::numbers() const {
  return (*this)[Shape::bit] + (*this)[Shape::whole] + (*this)[Shape::amount] + (*this)[Shape::doubtful];
}

std::int64_t ShapeCounts::words() const {
  return (*this)[Shape::flag] + (*this)[Shape::date] + (*this)[Shape::uuid] + (*this)[Shape::word];
}

void SourceStatistics::operator+=(const SourceStatistics& other) {
  style += other.style;
  widths |= other.widths;
  padded_widths |= other.padded_widths;
  joining_marks |= other.joining_marks;
  digit_joining_marks |= other.digit_joining_marks;
  has_enclosed_lists = has_enclosed_lists || other.has_enclosed_lists;
}

void ColumnStatistics::operator+=(const ColumnStatistics& other) {
  using Own = ColumnStatistics;
  cells += other.cells;
  items += other.items;
  for (const auto sum : {&Own::labels, &Own::absent, &Own::recurring, &Own::written_like_ids, &Own::percents,
                         &Own::over_one, &Own::enclosed_lists, &Own::filled_lists, &Own::float_items})
    this->*sum += other.*sum;
  largest_percent = std::max(largest_percent, other.largest_percent);
  lowest_currency = std::min(lowest_currency, other.lowest_currency);
  highest_currency = std::max(highest_currency, other.highest_currency);
  lowest_hash = std::min(lowest_hash, other.lowest_hash);
  highest_hash = std::max(highest_hash, other.highest_hash);
  shortest_list = std::min(shortest_list, other.shortest_list);
  longest_list = std::max(longest_list, other.longest_list);
  inner_marks |= other.inner_marks;
  declared |= other.declared;
}

BlockStatistics statistics_of(const TypedColumn& column, bool is_list) {
  StatisticsBuilder builder(is_list);
  if (column.declared) builder.result.column.declared = 1U << static_cast<int>(*column.declared);
  const std::vector<std::uint32_t> uses = column.uses();
  ColumnStatistics& all = builder.result.column;
  for (std::size_t code = 0; code < uses.size() && all.lowest_hash >= all.highest_hash; ++code) {
    if (uses[code] == 0) continue;
    const std::size_t hash = std::hash<std::string_view>()(column.value(code).bytes);
    all.lowest_hash = std::min(all.lowest_hash, hash);
    all.highest_hash = std::max(all.highest_hash, hash);
  }
  for (const std::uint32_t count : uses) all.recurring += count > 1 ? count : 0;
  // Most ids are plain words, which need only be counted.
  std::int64_t words = 0;
  for (std::size_t code = 0; code < uses.size(); ++code) {
    const Value value = column.value(code);
    const unsigned classes = value.type == ValueType::text ? classes_of(value.bytes) : 0;
    if (is_plain_word(value.bytes, classes)) {
      words += uses[code];
    } else if (uses[code] != 0) {
      builder.add(value, classes, uses[code]);
    }
  }
  all.cells[Shape::word] += words;
  return builder.result;
}

}  // namespace holdall::detail
