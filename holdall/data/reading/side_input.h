// Internal: a side file as it is read, before any schema says what its columns are.
#pragma once

#include <string>
#include <vector>

#include "holdall/data/reading/reader.h"

namespace holdall::detail {

struct JoinInput {
  Inputs inputs;
  /// Empty for the one column that it shares with the data.
  std::string key;
};

std::vector<JoinInput> inputs_of(std::span<const JoinFile> files);

/// All of it is in memory, on every rank.
struct SideInput {
  /// What stands before the name of a column that another file has too: "users" for "data/users.csv.gz".
  std::string short_name() const;
  /// The same for the same cells.
  std::uint64_t checksum() const;

  SourceInfo info;
  ColumnBlock rows;
  /// As in `JoinInput`.
  std::string key;
};

std::vector<SideInput> read_side_inputs(std::span<const JoinInput> joins, const ReadOptions& read,
                                        const ProgressHandler& progress);

}  // namespace holdall::detail
