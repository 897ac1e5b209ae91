// Internal: all features of a file's record as the words of a raw row, with a short way for the usual cells.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "holdall/data/reading/binding.h"

namespace holdall::detail {

class RecordFeatures {
 public:
  /// `text` is where most cells lie. The schema and the binding must outlive it.
  RecordFeatures(const Schema& schema, const Binding& binding, std::string_view text);

  /// Does what `push_feature` would for each feature. Returns the first column whose cell does not suit it.
  std::optional<std::size_t> push(std::span<const std::string_view> cells, std::vector<std::uint64_t>& words,
                                  IdLog& log) const;

 private:
  struct Step {
    std::size_t column;
    std::size_t cell;
    bool is_number;
  };
  /// Plain numbers and categories, which make one word each, and then perhaps a column of another sort.
  struct Run {
    std::vector<Step> plain;
    std::optional<Step> other;
  };

  bool read_count(std::string_view cell, std::uint64_t& word) const;

  const Schema& schema_;
  const CellStyle& style_;
  std::string_view text_;
  std::vector<Run> runs_;
};

}  // namespace holdall::detail
