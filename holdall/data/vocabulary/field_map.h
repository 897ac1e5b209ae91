// Internal: the field of each libFM id, which a line does not give.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/data/vocabulary/vocabulary.h"

namespace holdall::detail {

/// A model sees the interactions between fields, so ids that never share a line belong in one field, and the
/// ids of a line in different ones.
struct FieldMap {
  /// Colours the graph of the ids that share a line, by DSATUR: next comes the id to which most fields are
  /// closed. Lines that have one id from each of some sets give just those sets. Fields are in the order of
  /// their first ids. `lines` has positions in `keys`, and `fields` is at most 64.
  static FieldMap from_lines(std::vector<std::uint64_t> keys,
                             std::span<const std::vector<std::uint32_t>> lines, std::size_t fields);

  Vocabulary ids;
  /// By the row of `ids`, from row 1 on.
  std::vector<std::uint8_t> fields;
};

}  // namespace holdall::detail
