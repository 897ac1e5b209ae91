// Internal: the columns of a libFM or libFFM file, which its lines do not name.
#pragma once

#include <string>
#include <vector>

#include "holdall/data/reading/stored_input.h"
#include "holdall/data/vocabulary/field_map.h"

namespace holdall::detail {

struct SparseColumns {
  /// The fields `f1`, `f2` and so on, and then `x17` for each id, such as 17, that is a number of its own.
  std::vector<Column> columns;
  FieldMap fields;
};

/// A collective, for libFM. Neither the order of the lines nor that of their cells changes the result.
SparseColumns columns_of_ids(const StoredInput& input);

/// For libFFM, whose cells name their fields, and for libFM rows that are not normalised. `fields` is one
/// more than the highest.
SparseColumns columns_of_fields(FileFormat format, std::int64_t fields, const ReadOptions& read);

}  // namespace holdall::detail
