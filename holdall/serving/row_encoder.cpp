#include "holdall/serving/row_encoder.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/examples/feature_reader.h"
#include "holdall/data/values/words.h"

namespace holdall::detail {

std::string RowEncoder::place_of(std::string_view column) const {
  return fmt::format("rows[{}][{}]", rows, quote(column));
}

std::string_view RowEncoder::spelling_of(std::size_t feature, bool value) const {
  using Pair = std::array<std::string_view, 2>;
  constexpr auto kSpellings = std::to_array<Pair>({{"false", "true"},
                                                   {"False", "True"},
                                                   {"FALSE", "TRUE"},
                                                   {"no", "yes"},
                                                   {"No", "Yes"},
                                                   {"NO", "YES"},
                                                   {"0", "1"},
                                                   {"f", "t"},
                                                   {"F", "T"},
                                                   {"n", "y"},
                                                   {"N", "Y"}});
  const Encoder& encoder = model.state->encoder;
  const Column& column = *model.features[feature];
  if (column.is_flag || column.kind == ColumnKind::number) return value ? "1" : "0";
  const TableCoding& table = *std::ranges::find(encoder.tables, column.table, &TableCoding::name);
  const auto known_words = [&](const Pair& pair) {
    const auto known =
        std::ranges::count_if(pair, [&](auto word) { return table.vocabulary.row(key_of(word)) != 0; });
    // A lone "F" or "0" may mean anything.
    return known == 1 && pair.front().size() == 1 ? 0 : known;
  };
  const Pair& best = *std::ranges::max_element(kSpellings, {}, known_words);
  if (known_words(best) == 0)
    fail("{}: the training data had no words for true and false here; send the cell's text",
         place_of(column.name));
  return best.at(value ? 1 : 0);
}

void RowEncoder::push_libfm(const Column& column, std::string_view text) {
  const std::size_t count = raw_.size();
  raw_.push_back(0);
  for (; !text.empty(); ++raw_[count]) {
    const std::string_view cell = text.substr(0, text.find_first_of(" \t"));
    text = trim(text.substr(cell.size()));
    const std::string completed =
        cell.find(':') == std::string_view::npos ? std::string(without_zero_fraction(cell)) + ":1" : "";
    const auto parsed = to_libfm_cell(completed.empty() ? cell : completed);
    if (!parsed || std::abs(parsed->value) > kLargestValue)
      fail("{}: {} is neither an id nor libFM's id:value", place_of(column.name), quote(cell));
    raw_.insert(raw_.end(), {key_of(parsed->id), std::bit_cast<std::uint64_t>(parsed->value)});
  }
}

void RowEncoder::add(std::span<const std::string_view> cells) {
  if (rows == max_rows_)
    throw Refusal(Status::too_large,
                  fmt::format("rows has more than {} items, which is the limit serve.max_request_rows",
                              format_count(max_rows_)));
  const Encoder& encoder = model.state->encoder;
  // JSON's numbers have a decimal point, whatever the training files had.
  const CellStyle style{.date_order = encoder.schema.date_order};
  raw_.assign(RawRow::kHeadWords, 0);
  for (std::size_t feature = 0; feature < cells.size(); ++feature) {
    const Column& column = *model.features[feature];
    const std::string_view cell = trim(cells[feature]);
    if (encoder.schema.format != FileFormat::delimited) {
      push_libfm(column, cell);
    } else if (IdLog none; !push_feature(column, cell, style, raw_, none)) {
      fail("{}: {} {}", place_of(column.name), quote(cell),
           column.time_format == TimeFormat::none ? "is not a number" : date_fault(cell, style));
    }
  }
  encoder.encode(RawRow(raw_.data()), words);
  ++rows;
}

}  // namespace holdall::detail
