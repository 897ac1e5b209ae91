// Internal: the cells of libFM and libFFM lines.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace holdall::detail {

struct SparseCell {
  /// Digits, without leading zeros.
  std::string_view id;
  double value = 1;
  /// libFFM's field, or the cell's position in a libFM line.
  std::uint32_t field = 0;
};

/// Whether the first id is the smaller number.
constexpr bool is_lower_id(std::string_view first, std::string_view second) {
  return first.size() != second.size() ? first.size() < second.size() : first < second;
}

/// Reads `id:value`.
std::optional<SparseCell> to_libfm_cell(std::string_view cell);
/// Reads `field:id:value`.
std::optional<SparseCell> to_libffm_cell(std::string_view cell);

/// `previous` is the field of the cell before it in the line, or -1.
void append_sparse_cell(std::string& line, const SparseCell& cell, std::uint32_t previous);

/// Reads back what that has written.
class SparseLine {
 public:
  explicit SparseLine(std::string_view bytes) : rest_(bytes) {}
  /// Null at the end. It lasts until the next call.
  const SparseCell* next();

 private:
  std::string_view rest_;
  SparseCell cell_{.field = UINT32_MAX};
};

}  // namespace holdall::detail
