#include "holdall/data/arrow/arrow_values.h"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <string_view>

#include "holdall/base/dtype.h"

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
void write_number(T value, std::string& text) {
  if constexpr (std::floating_point<T>) {
    if (std::isnan(value)) return;
  }
  std::array<char, 48> digits{};
  text.append(digits.data(), fmt::format_to(digits.data(), FMT_COMPILE("{}"), +value));
}

// `write(array, index, text)` gets the index within the buffers, of a value that is not null.
template <class Write>
CellWriter unless_null(Write write) {
  return [write = std::move(write)](const ArrowArray& array, std::int64_t position, std::string& text) {
    const std::int64_t index = array.offset + position;
    if (array.buffers[0] == nullptr || bit_of(array.buffers[0], index)) write(array, index, text);
  };
}

// `write(value, text)`.
template <class T, class Write>
CellWriter for_values(Write write) {
  return unless_null([write](const ArrowArray& array, std::int64_t index, std::string& text) {
    write(item_of<T>(array.buffers[1], index), text);
  });
}

// Calls `make` with a value of the integer type that `format` names.
template <class Make>
CellWriter by_integer_type(std::string_view format, const Make& make) {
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

void write_half(std::uint16_t bits, std::string& text) { write_number(fp16_to_float(bits), text); }

void write_moment(std::int64_t ticks, std::int64_t per_second, bool with_time, std::string& text) {
  using namespace std::chrono;
  const std::int64_t part = (ticks % per_second + per_second) % per_second;
  const std::int64_t whole = ticks / per_second - (ticks % per_second < 0 ? 1 : 0);
  // Past the years 0 to 9999.
  if (whole < -62'167'219'200 || whole >= 253'402'300'800) return write_number(whole, text);
  const sys_seconds moment{seconds(whole)};
  const year_month_day date(floor<days>(moment));
  const hh_mm_ss time(moment - floor<days>(moment));
  auto out = std::back_inserter(text);
  fmt::format_to(out, "{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                 static_cast<unsigned>(date.day()));
  if (!with_time) return;
  fmt::format_to(out, " {:02}:{:02}:{:02}", time.hours().count(), time.minutes().count(),
                 time.seconds().count());
  if (part != 0) fmt::format_to(out, ".{:09}", part * (1'000'000'000 / per_second));
}

CellWriter temporal_writer(std::string_view format) {
  if (format == "tdD") {
    return for_values<std::int32_t>(
        [](std::int64_t days, std::string& text) { write_moment(days * 86400, 1, false, text); });
  }
  const std::size_t unit =
      format.size() < 3 ? std::string_view::npos : std::string_view("smun").find(format[2]);
  if (unit == std::string_view::npos) return {};
  const auto per_second = static_cast<std::int64_t>(std::pow(1000, unit));
  if (format[1] == 's' || format[1] == 'd') {
    return for_values<std::int64_t>(
        [per_second, with_time = format[1] == 's'](std::int64_t ticks, std::string& text) {
          write_moment(ticks, per_second, with_time, text);
        });
  }
  const auto in_seconds = [per_second](std::int64_t ticks, std::string& text) {
    write_number(static_cast<double>(ticks) / static_cast<double>(per_second), text);
  };
  if (format[1] == 't' && unit < 2) return for_values<std::int32_t>(in_seconds);
  return format[1] == 't' || format[1] == 'D' ? for_values<std::int64_t>(in_seconds) : CellWriter();
}

// The format is "d:PRECISION,SCALE", and then ",BITS" unless those are 128.
CellWriter decimal_writer(const std::string& format) {
  const std::size_t comma = format.find(',');
  const int scale = std::stoi(format.substr(comma + 1));
  const int bits = format.rfind(',') == comma ? 128 : std::stoi(format.substr(format.rfind(',') + 1));
  const auto write = [scale](auto value, std::string& text) {
    const std::size_t first_digit = text.size() + (value < 0 ? 1 : 0);
    write_number(value, text);
    if (scale <= 0) {
      text.append(value == 0 ? 0 : -scale, '0');
      return;
    }
    const auto digits = static_cast<int>(text.size() - first_digit);
    text.insert(first_digit, std::max(scale + 1 - digits, 0), '0');
    text.insert(text.size() - scale, 1, '.');
  };
  if (bits == 32) return for_values<std::int32_t>(write);
  if (bits == 64) return for_values<std::int64_t>(write);
  return bits == 128 ? for_values<__int128_t>(write) : CellWriter();
}

void write_bytes(const void* buffer, std::int64_t first, std::int64_t size, bool is_text, std::string& text) {
  if (size == 0) return;
  const std::string_view bytes(static_cast<const char*>(buffer) + first, size);
  if (is_text) {
    text += bytes;
    return;
  }
  for (const unsigned char byte : bytes) fmt::format_to(std::back_inserter(text), "{:02x}", byte);
}

template <class Offset>
CellWriter bytes_writer(bool is_text) {
  return unless_null([is_text](const ArrowArray& array, std::int64_t index, std::string& text) {
    const auto first = item_of<Offset>(array.buffers[1], index);
    write_bytes(array.buffers[2], first, item_of<Offset>(array.buffers[1], index + 1) - first, is_text, text);
  });
}

// A view is its length, and then up to 12 bytes, or else a prefix, a buffer's number and an offset in that.
CellWriter view_writer(bool is_text) {
  return unless_null([is_text](const ArrowArray& array, std::int64_t index, std::string& text) {
    const auto view = item_of<std::array<std::int32_t, 4>>(array.buffers[1], index);
    if (view[0] <= 12) return write_bytes(&view[1], 0, view[0], is_text, text);
    write_bytes(array.buffers[2 + view[2]], view[3], view[0], is_text, text);
  });
}

// `start(array, index)` is where that list's items begin.
template <class Start>
CellWriter list_writer(const ArrowSchema& type, Start start) {
  const CellWriter write_item = cell_writer_for(*type.children[0]);
  if (!write_item) return {};
  return unless_null([=](const ArrowArray& array, std::int64_t index, std::string& text) {
    // A bar after each item shows a list of one to be a list.
    for (std::int64_t item = start(array, index); item < start(array, index + 1); ++item) {
      write_item(*array.children[0], item, text);
      text += '|';
    }
  });
}

template <class Offset>
std::int64_t list_start(const ArrowArray& array, std::int64_t index) {
  return item_of<Offset>(array.buffers[1], index);
}

CellWriter dictionary_writer(const ArrowSchema& type) {
  const CellWriter write_value = cell_writer_for(*type.dictionary);
  if (!write_value) return {};
  return by_integer_type(type.format, [&]<class T>(T) {
    return unless_null([write_value](const ArrowArray& array, std::int64_t index, std::string& text) {
      write_value(*array.dictionary, item_of<T>(array.buffers[1], index), text);
    });
  });
}

}  // namespace

CellWriter cell_writer_for(const ArrowSchema& type) {
  const std::string format = type.format;
  if (type.dictionary != nullptr) return dictionary_writer(type);
  if (format == "n") return [](const ArrowArray&, std::int64_t, std::string&) {};
  if (format == "b") {
    return unless_null([](const ArrowArray& array, std::int64_t index, std::string& text) {
      text += bit_of(array.buffers[1], index) ? "True" : "False";
    });
  }
  if (format == "e") return for_values<std::uint16_t>(write_half);
  if (format == "f") return for_values<float>(write_number<float>);
  if (format == "g") return for_values<double>(write_number<double>);
  if (format == "u" || format == "z") return bytes_writer<std::int32_t>(format == "u");
  if (format == "U" || format == "Z") return bytes_writer<std::int64_t>(format == "U");
  if (format == "vu" || format == "vz") return view_writer(format == "vu");
  if (format == "+l") return list_writer(type, list_start<std::int32_t>);
  if (format == "+L") return list_writer(type, list_start<std::int64_t>);
  if (format.starts_with("+w:")) {
    return list_writer(type, [size = std::stoll(format.substr(3))](const ArrowArray&, std::int64_t index) {
      return index * size;
    });
  }
  if (format.starts_with("w:")) {
    return unless_null([size = std::stoll(format.substr(2))](const ArrowArray& array, std::int64_t index,
                                                             std::string& text) {
      write_bytes(array.buffers[1], index * size, size, false, text);
    });
  }
  if (format.starts_with("d:")) return decimal_writer(format);
  if (format.starts_with('t')) return temporal_writer(format);
  return by_integer_type(format, []<class T>(T) { return for_values<T>(write_number<T>); });
}

}  // namespace holdall::detail
