// Internal: raw rows by column, with each column's values listed about once. Most values of a log recur
// within a block, so this is smaller on disk, and they are counted and looked up once instead of per cell.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "holdall/base/read_then_write.h"
#include "holdall/data/examples/feature.h"

namespace holdall::detail {

/// A byte for each row or cell, 1 or 0.
using Mask = std::vector<std::uint8_t>;

/// A view of 64-bit words: the numbers of cells and of values, the values, and for each cell its code, which
/// is its value's place among those, in 1, 2 or 4 bytes.
class CodedColumn {
 public:
  CodedColumn() = default;
  /// Moves `next` past the column.
  explicit CodedColumn(const std::uint64_t*& next);

  static constexpr std::size_t code_bytes(std::size_t values) {
    if (values <= 1 << 8) return 1;
    return values <= 1 << 16 ? 2 : 4;
  }

  std::size_t size() const { return size_; }
  /// In the order in which they come. One may be listed again.
  std::span<const std::uint64_t> values() const { return values_; }

  /// Calls `write(cell, read(cell, code))` for the cells in order, as `read_then_write` does.
  template <class Read, class Write>
  void for_each_code(const Read& read, const Write& write) const {
    const std::size_t bytes = code_bytes(values_.size());
    if (bytes == 1) return visit_as<std::uint8_t>(read, write);
    bytes == 2 ? visit_as<std::uint16_t>(read, write) : visit_as<std::uint32_t>(read, write);
  }

  /// Calls `visit(cell, code)` for the cells in order.
  template <class Visit>
  void for_each_code(const Visit& visit) const {
    for_each_code([](std::size_t, std::uint32_t code) { return code; }, visit);
  }

  /// Each cell's value.
  std::vector<std::uint64_t> words() const;
  std::vector<double> reals() const;

 private:
  template <class Code, class Read, class Write>
  void visit_as(const Read read, const Write write) const {
    const auto* const codes = reinterpret_cast<const std::byte*>(values_.data() + values_.size());
    read_then_write(
        size_,
        [codes, read](std::size_t cell) {
          Code code = 0;
          std::memcpy(&code, codes + cell * sizeof code, sizeof code);
          return read(cell, code);
        },
        write);
  }

  std::size_t size_ = 0;
  std::span<const std::uint64_t> values_;
};

struct CodedFeature {
  /// The mask of the cells that the marked rows have.
  Mask cells_of(const Mask& rows) const;

  Feature feature;
  /// Each row's number or key, or the keys of all its bags.
  CodedColumn cells;
  /// Only of a bag: each row's count of keys, and each key's weight.
  CodedColumn sizes;
  CodedColumn weights;
};

/// A view of what `code_rows` has made.
struct CodedBlock {
  CodedBlock(std::span<const std::uint64_t> words, std::span<const Feature> its_features);

  std::size_t rows() const { return labels.size(); }

  CodedColumn labels;
  CodedColumn weights;
  CodedColumn times;
  std::vector<CodedFeature> features;
};

std::vector<std::uint64_t> code_rows(std::span<const std::uint64_t> raw_rows,
                                     std::span<const Feature> features);

}  // namespace holdall::detail
