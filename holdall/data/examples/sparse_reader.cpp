#include "holdall/data/examples/sparse_reader.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/data/values/ids.h"
#include "holdall/data/values/lists.h"
#include "holdall/data/values/numbers.h"
#include "holdall/data/values/sparse_cells.h"

namespace holdall::detail {
namespace {

class SparseReader {
 public:
  SparseReader(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block, RowFaults& faults,
               FeatureBlock& result)
      : encoder_(encoder),
        schema_(encoder.schema),
        source_(source),
        block_(block),
        faults_(faults),
        result_(result) {
    std::vector<std::uint32_t>& codes = result.own_codes.emplace_back(block.rows());
    std::iota(codes.begin(), codes.end(), 0);
    std::vector<FeatureValues*> by_column(schema_.columns.size());
    for (std::size_t index = 0; index < encoder.features.size(); ++index) {
      FeatureValues& values = *(by_column[encoder.features[index].column] = &result.features[index]);
      values.codes = codes;
      // A line leaves its zeros out.
      encoder.features[index].type == FeatureType::number ? values.numbers.resize(block.rows())
                                                          : values.starts.push_back(0);
    }
    std::vector<std::uint64_t> number_keys;
    for (std::size_t column = 1; column < by_column.size(); ++column) {
      const std::string_view name = schema_.columns[column].name;
      (name.starts_with('x') ? numbers_ : fields_).push_back(by_column[column]);
      if (name.starts_with('x')) number_keys.push_back(key_of(name.substr(1)));
    }
    number_ids_ = Vocabulary(std::move(number_keys));
  }

  void read() {
    std::vector<std::size_t> ends;
    for (std::size_t row = 0; row < block_.rows(); ++row) {
      for (const SparseInput& input : source_.binding.sparse) add_cells(input, row);
      ends.push_back(cells_.size());
    }
    look_up_ids();
    for (FeatureValues* field : fields_) {
      if (field == nullptr) continue;
      const std::size_t likely_items = cells_.size() / fields_.size();
      field->starts.reserve(ends.size() + 1);
      field->keys.reserve(likely_items);
      field->weights.reserve(likely_items);
      field->texts.reserve(likely_items);
    }
    for (std::size_t row = 0, first = 0; row < ends.size(); first = ends[row++]) {
      const std::span<Cell> cells = std::span(cells_).subspan(first, ends[row] - first);
      if (schema_.normalises_sparse_rows) normalise(cells);
      for (const Cell& cell : cells) add_to_feature(cell, row);
      for (FeatureValues* field : fields_) {
        if (field != nullptr) field->starts.push_back(static_cast<std::uint32_t>(field->keys.size()));
      }
    }
  }

 private:
  static constexpr std::uint32_t kNoField = UINT32_MAX;

  struct Cell : SparseCell {
    /// From 1, if the id is a column of numbers.
    std::uint32_t number = 0;
    std::uint64_t key = 0;
  };

  void add_cell(const SparseCell& cell) {
    if (cell.value != 0 || !schema_.normalises_sparse_rows) cells_.push_back({cell});
  }

  void look_up_ids() {
    std::vector<std::uint64_t> keys(cells_.size());
    std::ranges::transform(cells_, keys.begin(), key_of, &Cell::id);
    const std::vector<std::uint32_t> numbers =
        numbers_.empty() ? std::vector<std::uint32_t>(keys.size()) : number_ids_.rows_of(keys);
    const std::vector<std::uint32_t> placed = encoder_.fields.ids.rows_of(keys);
    const bool maps_fields = schema_.normalises_sparse_rows && schema_.format == FileFormat::libfm;
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      cells_[i].key = keys[i];
      cells_[i].number = numbers[i];
      if (maps_fields) cells_[i].field = placed[i] == 0 ? kNoField : encoder_.fields.fields[placed[i] - 1];
    }
  }

  void add_to_feature(const Cell& cell, std::size_t row) {
    FeatureValues* const out = cell.number != 0
                                   ? numbers_[cell.number - 1]
                                   : fields_[std::min<std::size_t>(cell.field, fields_.size() - 1)];
    if (out == nullptr) return;
    if (cell.number != 0) {
      out->numbers[row] += cell.value;
      return;
    }
    out->keys.push_back(cell.key);
    out->weights.push_back(cell.value);
    out->texts.push_back(cell.id);
  }

  void add_cells(const SparseInput& input, std::size_t row) {
    const Value value = block_.columns[input.column][row];
    if (value.type == ValueType::sparse) {
      SparseLine line(value.bytes);
      while (const SparseCell* cell = line.next()) add_cell(*cell);
    } else if (!value.is_empty() &&
               !(input.field ? add_field(value, *input.field) : add_number(value, input.id))) {
      faults_.refuse(row, source_.info.columns[input.column], value,
                     input.field ? "is neither an id nor libFM's id:value" : "is not a number up to 1e18");
    }
  }

  // An id alone has the value 1.
  bool add_field(Value value, std::uint32_t field) {
    std::string scratch;
    for (const Value item : splitter_.any(value, " \t")) {
      if (item.is_empty()) continue;
      std::string& text = result_.own_texts.emplace_back(id_text(item, {}, {}, scratch));
      if (text.find(':') == std::string::npos) text += ":1";
      std::optional<SparseCell> cell = item.type == ValueType::list ? std::nullopt : to_libfm_cell(text);
      if (!cell || std::abs(cell->value) > kLargestValue) return false;
      cell->field = field;
      add_cell(*cell);
    }
    return true;
  }

  bool add_number(Value value, std::string_view id) {
    const std::optional<Number> number = number_of(value, source_.style);
    if (!number || std::abs(number->value) > kLargestValue) return false;
    if (!std::isnan(number->value)) add_cell({id, number->value});
    return true;
  }

  // Where a row's cells share a feature they get one order, so that even their sums keep their bits. The ids
  // that the map lacks then take the row's free fields, and after those the last one.
  void normalise(std::span<Cell> cells) const {
    std::uint64_t filled = 0;
    for (const Cell& cell : cells)
      filled |= cell.field == kNoField
                    ? 0
                    : std::uint64_t{1} << std::min<std::size_t>(cell.field, fields_.size() - 1) % 64;
    if (std::popcount(filled) == std::ssize(cells)) return;
    const auto is_before = [](const Cell& one, const Cell& other) {
      return one.id != other.id ? is_lower_id(one.id, other.id) : one.value < other.value;
    };
    if (!std::ranges::is_sorted(cells, is_before)) std::ranges::sort(cells, is_before);
    for (Cell& cell : cells) {
      if (cell.field != kNoField || cell.number != 0) continue;
      cell.field = std::countr_one(filled);
      filled |= filled + 1;
    }
  }

  const Encoder& encoder_;
  const Schema& schema_;
  const BoundSource& source_;
  const ColumnBlock& block_;
  RowFaults& faults_;
  FeatureBlock& result_;
  /// Null for a column that is ignored.
  std::vector<FeatureValues*> fields_;
  std::vector<FeatureValues*> numbers_;
  Vocabulary number_ids_;
  std::vector<Cell> cells_;
  ListSplitter splitter_;
};

}  // namespace

void read_sparse(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                 RowFaults& faults, FeatureBlock& result) {
  SparseReader(encoder, source, block, faults, result).read();
}

}  // namespace holdall::detail
