#include "holdall/data/arrow/arrow_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string_view>
#include <utility>

#include "holdall/base/dtype.h"
#include "holdall/data/source/row_collector.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

// Buffers need not be aligned.
template <class T>
T item_of(const void* buffer, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + index * sizeof(T), sizeof(T));
  return value;
}

bool bit_of(const void* buffer, std::int64_t index) {
  return ((item_of<std::uint8_t>(buffer, index / 8) >> (index % 8)) & 1) != 0;
}

template <class T>
Value stored(ValueType type, T plain, std::string& scratch) {
  return {type, scratch = Value::of(type, plain).bytes};
}

// `read(array, index, scratch)` gets the index within the buffers, of a value that is not null.
template <class Read>
ArrowType unless_null(Read read, std::optional<ColumnKind> declared = {}) {
  return {.read =
              [read = std::move(read)](const ArrowArray& array, std::int64_t position, std::string& scratch) {
                const std::int64_t index = array.offset + position;
                const bool is_null = array.buffers[0] != nullptr && !bit_of(array.buffers[0], index);
                return is_null ? Value() : read(array, index, scratch);
              },
          .declared = declared};
}

// `read(item, scratch)`.
template <class T, class Read>
ArrowType of_items(Read read, std::optional<ColumnKind> declared = {}) {
  return unless_null(
      [read](const ArrowArray& array, std::int64_t index, std::string& scratch) {
        return read(item_of<T>(array.buffers[1], index), scratch);
      },
      declared);
}

template <class T>
Value number_value(T number, std::string& scratch) {
  if constexpr (std::floating_point<T>) {
    return std::isnan(number)
               ? Value()
               : stored(sizeof number == 4 ? ValueType::float32 : ValueType::float64, number, scratch);
  } else {
    const auto narrow = static_cast<std::int64_t>(+number);
    if (static_cast<T>(narrow) == number && (narrow >= 0 || T(-1) < 0))
      return stored(ValueType::int64, narrow, scratch);
    return {ValueType::numeral, scratch = fmt::format("{}", number)};
  }
}

// Calls `make` with a value of the integer type that `format` names.
template <class Make>
ArrowType by_integer_type(std::string_view format, const Make& make) {
  switch (format.size() == 1 ? format.front() : '\0') {
    case 'c': return make(std::int8_t{});
    case 'C': return make(std::uint8_t{});
    case 's': return make(std::int16_t{});
    case 'S': return make(std::uint16_t{});
    case 'i': return make(std::int32_t{});
    case 'I': return make(std::uint32_t{});
    case 'l': return make(std::int64_t{});
    case 'L': return make(std::uint64_t{});
    default: return {};
  }
}

// The metadata is a count, and then keys and values, each after its length.
std::string_view metadata_of(const ArrowSchema& schema, std::string_view key) {
  const char* next = schema.metadata;
  const auto take_count = [&] { return item_of<std::int32_t>(std::exchange(next, next + 4), 0); };
  const auto take_text = [&] {
    const std::int32_t size = take_count();
    return std::string_view(std::exchange(next, next + size), size);
  };
  for (std::int32_t left = next == nullptr ? 0 : take_count(); left > 0; --left) {
    const bool is_wanted = take_text() == key;
    if (const std::string_view value = take_text(); is_wanted) return value;
  }
  return {};
}

ArrowType interval_type(std::string_view format) {
  // A twelfth of the calendar's mean year.
  static constexpr double kMonthSeconds = 2'629'746;
  using Words = std::array<std::int32_t, 2>;
  struct MonthsDaysNanoseconds {
    Words months_and_days;
    std::int64_t nanoseconds;
  };
  const auto lasting = [](double seconds, std::string& scratch) {
    return stored(ValueType::duration, seconds, scratch);
  };
  if (format == "tiM") {
    return of_items<std::int32_t>(
        [=](double months, std::string& scratch) { return lasting(months * kMonthSeconds, scratch); },
        ColumnKind::number);
  }
  if (format == "tiD") {
    return of_items<Words>(
        [=](Words its, std::string& scratch) { return lasting(its[0] * 86400.0 + its[1] / 1e3, scratch); },
        ColumnKind::number);
  }
  if (format != "tin") return {};
  return of_items<MonthsDaysNanoseconds>(
      [=](MonthsDaysNanoseconds its, std::string& scratch) {
        const auto [months, days] = its.months_and_days;
        return lasting(months * kMonthSeconds + days * 86400.0 + static_cast<double>(its.nanoseconds) / 1e9,
                       scratch);
      },
      ColumnKind::number);
}

ArrowType temporal_type(std::string_view format) {
  if (format.starts_with("ti")) return interval_type(format);
  if (format == "tdD") {
    return of_items<std::int32_t>([](std::int64_t days, std::string& scratch) {
      return stored(ValueType::date, Instant{days * 86400}, scratch);
    });
  }
  const std::size_t unit =
      format.size() < 3 ? std::string_view::npos : std::string_view("smun").find(format[2]);
  if (unit == std::string_view::npos) return {};
  const auto per_second = static_cast<std::int64_t>(std::pow(1000, unit));
  if (format[1] == 's' || format[1] == 'd') {
    // A timestamp's format ends in its zone, if it has one.
    const ValueType type = format[1] == 'd'    ? ValueType::date
                           : format.size() > 4 ? ValueType::utc_time
                                               : ValueType::local_time;
    return of_items<std::int64_t>([per_second, type](std::int64_t ticks, std::string& scratch) {
      const std::int64_t part = (ticks % per_second + per_second) % per_second;
      const Instant instant{ticks / per_second - (ticks % per_second < 0 ? 1 : 0),
                            part * (1'000'000'000 / per_second)};
      return stored(type, instant, scratch);
    });
  }
  const auto in_seconds = [per_second](std::int64_t ticks, std::string& scratch) {
    return stored(ValueType::duration, static_cast<double>(ticks) / static_cast<double>(per_second), scratch);
  };
  if (format[1] == 't' && unit < 2) return of_items<std::int32_t>(in_seconds, ColumnKind::number);
  return format[1] == 't' || format[1] == 'D' ? of_items<std::int64_t>(in_seconds, ColumnKind::number)
                                              : ArrowType();
}

// The digits of an integer in two's complement, from its 32-bit words, the lowest first.
std::string digits_of(std::vector<std::uint32_t> words) {
  const bool is_negative = (words.back() >> 31) != 0;
  for (std::uint64_t i = 0, carry = 1; is_negative && i < words.size(); ++i, carry >>= 32)
    words[i] = static_cast<std::uint32_t>(carry += ~words[i]);
  std::string digits;
  do {
    std::uint64_t rest = 0;
    for (std::size_t i = words.size(); i-- > 0; rest %= 10)
      words[i] = static_cast<std::uint32_t>((rest = rest << 32 | words[i]) / 10);
    digits += static_cast<char>('0' + rest);
  } while (std::ranges::count(words, 0) != std::ssize(words));
  if (is_negative) digits += '-';
  return {digits.rbegin(), digits.rend()};
}

// The format is "d:PRECISION,SCALE", and then ",BITS" unless those are 128.
ArrowType decimal_type(const std::string& format) {
  const std::size_t comma = format.find(',');
  const int scale = std::stoi(format.substr(comma + 1));
  const int words = (format.rfind(',') == comma ? 128 : std::stoi(format.substr(format.rfind(',') + 1))) / 32;
  if (words < 1 || words > 8 || std::abs(scale) > 100) return {};
  return unless_null([scale, words](const ArrowArray& array, std::int64_t index, std::string& text) {
    std::vector<std::uint32_t> all(words);
    for (int word = 0; word < words; ++word)
      all[word] = item_of<std::uint32_t>(array.buffers[1], index * words + word);
    text = digits_of(std::move(all));
    if (scale < 0 && text != "0") text.append(-scale, '0');
    if (scale > 0) {
      const std::size_t first_digit = text.starts_with('-') ? 1 : 0;
      text.insert(first_digit, std::max(scale + 1 - static_cast<int>(text.size() - first_digit), 0), '0');
      const std::size_t point = text.size() - scale;
      // With zeros after a point, a long id would look like a float that has lost digits.
      text.find_first_not_of('0', point) == std::string::npos ? text.erase(point)
                                                              : text.insert(point, 1, '.');
    }
    return Value{ValueType::numeral, text};
  });
}

Value bytes_value(const void* buffer, std::int64_t first, std::int64_t size, bool is_text,
                  std::string& scratch) {
  if (size == 0) return {};
  const auto* const bytes = static_cast<const unsigned char*>(buffer) + first;
  if (is_text)
    return cell_of_string({reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size)}, scratch);
  return {ValueType::name, scratch = fmt::format("{:02x}", fmt::join(bytes, bytes + size, ""))};
}

template <class Offset>
std::int64_t offset_at(const ArrowArray& array, std::int64_t index) {
  return item_of<Offset>(array.buffers[1], index);
}

template <class Offset>
ArrowType bytes_type(bool is_text) {
  ArrowType type = unless_null([is_text](const ArrowArray& array, std::int64_t index, std::string& scratch) {
    const std::int64_t first = offset_at<Offset>(array, index);
    return bytes_value(array.buffers[2], first, offset_at<Offset>(array, index + 1) - first, is_text,
                       scratch);
  });
  type.bytes = [](const ArrowArray& array, std::int64_t begin, std::int64_t end) {
    if (begin == end) return std::int64_t{0};
    return 4 * (end - begin) + offset_at<Offset>(array, array.offset + end) -
           offset_at<Offset>(array, array.offset + begin);
  };
  return type;
}

// A view is its length, and then up to 12 bytes, or else a prefix, a buffer's number and an offset in that.
ArrowType view_type(bool is_text) {
  using View = std::array<std::int32_t, 4>;
  ArrowType type = unless_null([is_text](const ArrowArray& array, std::int64_t index, std::string& scratch) {
    const auto view = item_of<View>(array.buffers[1], index);
    if (view[0] <= 12) return bytes_value(array.buffers[1], 16 * index + 4, view[0], is_text, scratch);
    return bytes_value(array.buffers[2 + view[2]], view[3], view[0], is_text, scratch);
  });
  type.bytes = [](const ArrowArray& array, std::int64_t begin, std::int64_t end) {
    std::int64_t bytes = 0;
    for (; begin < end; ++begin) bytes += 4 + item_of<View>(array.buffers[1], array.offset + begin)[0];
    return bytes;
  };
  return type;
}

ArrowType fixed_bytes_type(const ArrowSchema& schema, std::int64_t size) {
  if (size == 16 && metadata_of(schema, "ARROW:extension:name") == "arrow.uuid") {
    return of_items<std::array<char, 16>>(
        [](auto bytes, std::string& scratch) { return stored(ValueType::uuid, bytes, scratch); });
  }
  // DuckDB's 128-bit integers.
  const std::string_view opaque = metadata_of(schema, "ARROW:extension:metadata");
  if (size == 16 && opaque.find("\"uhugeint\"") != std::string_view::npos)
    return of_items<__uint128_t>(number_value<__uint128_t>);
  if (size == 16 && opaque.find("\"hugeint\"") != std::string_view::npos)
    return of_items<__int128_t>(number_value<__int128_t>);
  return unless_null([size](const ArrowArray& array, std::int64_t index, std::string& scratch) {
    return bytes_value(array.buffers[1], index * size, size, false, scratch);
  });
}

// `range(array, index)` is where that list's items begin and end.
template <class Range>
ArrowType list_type(const ArrowSchema& schema, Range range) {
  const ArrowType item = arrow_type(*schema.children[0]);
  if (!item.read) return {};
  ArrowType type = unless_null(
      [=](const ArrowArray& array, std::int64_t index, std::string& list) {
        list.clear();
        std::string scratch;
        for (auto [position, end] = range(array, index); position < end; ++position) {
          const Value value = item.read(*array.children[0], position, scratch);
          // Nested lists are read as one.
          value.type == ValueType::list ? static_cast<void>(list += value.bytes) : append_item(list, value);
        }
        return Value{ValueType::list, list};
      },
      ColumnKind::list);
  type.bytes = [=](const ArrowArray& array, std::int64_t begin, std::int64_t end) {
    std::int64_t bytes = 0;
    for (std::int64_t index = array.offset + begin; index < array.offset + end; ++index) {
      const auto [first, last] = range(array, index);
      bytes += 4 + item.bytes(*array.children[0], first, last);
    }
    return bytes;
  };
  return type;
}

template <class Offset>
std::pair<std::int64_t, std::int64_t> list_range(const ArrowArray& array, std::int64_t index) {
  return {offset_at<Offset>(array, index), offset_at<Offset>(array, index + 1)};
}

template <class Offset>
std::pair<std::int64_t, std::int64_t> list_view_range(const ArrowArray& array, std::int64_t index) {
  return {offset_at<Offset>(array, index),
          offset_at<Offset>(array, index) + item_of<Offset>(array.buffers[2], index)};
}

ArrowType dictionary_type(const ArrowSchema& schema) {
  // In an Arrow file, the name of the values' extension type is on the column.
  ArrowSchema values = *schema.dictionary;
  if (values.metadata == nullptr) values.metadata = schema.metadata;
  const ArrowType value = arrow_type(values);
  if (!value.read) return {};
  return by_integer_type(schema.format, [&]<class T>(T) {
    return unless_null(
        [read = value.read](const ArrowArray& array, std::int64_t index, std::string& scratch) {
          return read(*array.dictionary, item_of<T>(array.buffers[1], index), scratch);
        },
        value.declared == ColumnKind::list ? ColumnKind::list : ColumnKind::category);
  });
}

// The first child has the position at which each run of equal values ends.
ArrowType run_end_type(const ArrowSchema& schema) {
  const ArrowType value = arrow_type(*schema.children[1]);
  if (!value.read) return {};
  return by_integer_type(schema.children[0]->format, [&]<class T>(T) {
    const auto read = [read = value.read](const ArrowArray& array, std::int64_t position,
                                          std::string& scratch) {
      const ArrowArray& ends = *array.children[0];
      const T* const first = static_cast<const T*>(ends.buffers[1]) + ends.offset;
      return read(
          *array.children[1],
          std::upper_bound(first, first + ends.length, static_cast<T>(array.offset + position)) - first,
          scratch);
    };
    return ArrowType{.read = read, .declared = value.declared};
  });
}

// As pandas writes it to a CSV file, such as "(0, 10]". `pandas.cut` makes a dictionary of these.
ArrowType pandas_interval_type(const ArrowSchema& schema) {
  const ArrowType bound = schema.n_children == 2 ? arrow_type(*schema.children[0]) : ArrowType();
  if (!bound.read) return {};
  const std::string_view closed = metadata_of(schema, "ARROW:extension:metadata");
  const auto includes = [&](std::string_view side) {
    return closed.find(side) != std::string_view::npos || closed.find("\"both\"") != std::string_view::npos;
  };
  return unless_null(
      [read = bound.read, open = includes("\"left\"") ? '[' : '(', close = includes("\"right\"") ? ']' : ')'](
          const ArrowArray& array, std::int64_t index, std::string& scratch) {
        std::array<std::string, 2> bounds;
        for (std::size_t side = 0; side < 2; ++side) {
          const Value value = read(*array.children[side], index, scratch);
          bounds.at(side) = text_of(value);
          if (value.is_float() && bounds.at(side).find_first_of(".ei") == std::string::npos)
            bounds.at(side) += ".0";
        }
        return Value{ValueType::name, scratch = fmt::format("{}{}, {}{}", open, bounds[0], bounds[1], close)};
      },
      ColumnKind::category);
}

}  // namespace

ArrowType arrow_type(const ArrowSchema& schema) {
  const std::string format = schema.format;
  if (schema.dictionary != nullptr) return dictionary_type(schema);
  if (format == "n") return {[](const ArrowArray&, std::int64_t, std::string&) { return Value(); }};
  if (format == "b") {
    return unless_null([](const ArrowArray& array, std::int64_t index, std::string& scratch) {
      return stored(ValueType::flag, bit_of(array.buffers[1], index), scratch);
    });
  }
  if (format == "e")
    return of_items<std::uint16_t>(
        [](std::uint16_t bits, std::string& scratch) { return number_value(fp16_to_float(bits), scratch); });
  if (format == "f") return of_items<float>(number_value<float>);
  if (format == "g") return of_items<double>(number_value<double>);
  // Polars' own names.
  if (format == "_pli128") return of_items<__int128_t>(number_value<__int128_t>);
  if (format == "_plu128") return of_items<__uint128_t>(number_value<__uint128_t>);
  if (format == "u" || format == "z") return bytes_type<std::int32_t>(format == "u");
  if (format == "U" || format == "Z") return bytes_type<std::int64_t>(format == "U");
  if (format == "vu" || format == "vz") return view_type(format == "vu");
  if (format.starts_with("w:")) return fixed_bytes_type(schema, std::stoll(format.substr(2)));
  if (format == "+l") return list_type(schema, list_range<std::int32_t>);
  if (format == "+L") return list_type(schema, list_range<std::int64_t>);
  if (format == "+vl") return list_type(schema, list_view_range<std::int32_t>);
  if (format == "+vL") return list_type(schema, list_view_range<std::int64_t>);
  if (format.starts_with("+w:")) {
    return list_type(schema, [size = std::stoll(format.substr(3))](const ArrowArray&, std::int64_t index) {
      return std::pair<std::int64_t, std::int64_t>(index * size, (index + 1) * size);
    });
  }
  if (format == "+r") return run_end_type(schema);
  if (format == "+s" && metadata_of(schema, "ARROW:extension:name") == "pandas.interval")
    return pandas_interval_type(schema);
  if (format.starts_with("d:")) return decimal_type(format);
  if (format.starts_with('t')) return temporal_type(format);
  return by_integer_type(format, []<class T>(T) { return of_items<T>(number_value<T>); });
}

}  // namespace holdall::detail
