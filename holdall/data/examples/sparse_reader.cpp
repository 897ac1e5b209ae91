#include "holdall/data/examples/sparse_reader.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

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
      const std::size_t first = cells_.size();
      for (const SparseInput& input : source_.binding.sparse) add_cells(input, row);
      if (schema_.normalises_sparse_rows) normalise(first);
      ends.push_back(cells_.size());
    }
    std::vector<std::uint64_t> keys(cells_.size());
    std::ranges::transform(cells_, keys.begin(), key_of, &SparseCell::id);
    const std::vector<std::uint32_t> numbers = number_ids_.rows_of(keys);
    const std::vector<std::uint32_t> placed = encoder_.fields.ids.rows_of(keys);
    for (std::size_t row = 0, first = 0; row < ends.size(); first = ends[row++]) {
      if (schema_.normalises_sparse_rows && schema_.format == FileFormat::libfm)
        find_fields(first, ends[row], numbers, placed);
      for (std::size_t i = first; i < ends[row]; ++i) {
        FeatureValues* const out = numbers[i] != 0
                                       ? numbers_[numbers[i] - 1]
                                       : fields_[std::min<std::size_t>(cells_[i].field, fields_.size() - 1)];
        if (out == nullptr) continue;
        if (numbers[i] != 0) {
          out->numbers[row] += cells_[i].value;
          continue;
        }
        out->keys.push_back(keys[i]);
        out->weights.push_back(cells_[i].value);
        out->texts.push_back(cells_[i].id);
      }
      for (FeatureValues* field : fields_) {
        if (field != nullptr) field->starts.push_back(static_cast<std::uint32_t>(field->keys.size()));
      }
    }
  }

 private:
  void add_cells(const SparseInput& input, std::size_t row) {
    const Value value = block_.columns[input.column][row];
    if (value.type == ValueType::sparse) {
      SparseLine line(value.bytes);
      while (const SparseCell* cell = line.next()) cells_.push_back(*cell);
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
      cells_.push_back(*cell);
    }
    return true;
  }

  bool add_number(Value value, std::string_view id) {
    const std::optional<Number> number = number_of(value, source_.style);
    if (!number || std::abs(number->value) > kLargestValue) return false;
    if (!std::isnan(number->value)) cells_.push_back({id, number->value});
    return true;
  }

  // A row's cells from `first` on lose their zeros and get one order, so that even their sums keep their
  // bits.
  void normalise(std::size_t first) {
    const auto begin = cells_.begin() + static_cast<std::ptrdiff_t>(first);
    cells_.erase(std::remove_if(begin, cells_.end(), [](const SparseCell& cell) { return cell.value == 0; }),
                 cells_.end());
    const auto is_before = [](const SparseCell& one, const SparseCell& other) {
      return one.id != other.id ? is_lower_id(one.id, other.id) : one.value < other.value;
    };
    const auto row = std::span(cells_).subspan(first);
    if (!std::ranges::is_sorted(row, is_before)) std::ranges::sort(row, is_before);
  }

  // The ids that the map lacks take the row's free fields in order, and then the last one.
  void find_fields(std::size_t first, std::size_t end, std::span<const std::uint32_t> numbers,
                   std::span<const std::uint32_t> placed) {
    std::uint64_t filled = 0;
    for (std::size_t i = first; i < end; ++i) {
      if (placed[i] == 0) continue;
      cells_[i].field = encoder_.fields.fields[placed[i] - 1];
      filled |= std::uint64_t{1} << cells_[i].field % 64;
    }
    for (std::size_t i = first; i < end; ++i) {
      if (placed[i] != 0 || numbers[i] != 0) continue;
      cells_[i].field = std::countr_one(filled);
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
  std::vector<SparseCell> cells_;
  ListSplitter splitter_;
};

}  // namespace

void read_sparse(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                 RowFaults& faults, FeatureBlock& result) {
  SparseReader(encoder, source, block, faults, result).read();
}

}  // namespace holdall::detail
