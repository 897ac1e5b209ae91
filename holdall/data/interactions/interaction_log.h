// Internal: the rows of a log of users and items.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

struct Interaction {
  /// The keys of their ids.
  std::uint64_t user = 0;
  std::uint64_t item = 0;
  /// Without a column of times, the number of its row.
  double time = 0;
  /// Otherwise it fails the label, and counts only as seen.
  bool is_positive = true;
};

/// The columns that an input must have. With both, its times and labels are read too, if it has them.
enum class LogColumns : std::uint8_t { both, users, items };

/// A collective, for any input but the one that is trained on.
StoredInput store_log(const Inputs& inputs, const StoreOptions& options, Schema schema, LogColumns needed);

struct InteractionLog {
  /// Those of all ranks.
  std::vector<Interaction> rows;
  /// The rows that were left out, as a needed cell is empty.
  std::int64_t blank_rows = 0;
};

/// Gets each block, on several threads at once.
using BlockVisitor = std::function<void(FeatureBlock&)>;

/// A collective. It logs what is in doubt about the cells.
InteractionLog read_log(const StoredInput& input, const Encoder& encoder, LogColumns needed,
                        const BlockVisitor& visit = {});

/// Ids as a model knows them, however they were written.
struct NamedIds {
  std::vector<std::uint64_t> keys;
  std::vector<std::string> texts;
};

/// Of the column's ids. `name` is what they are called in messages.
NamedIds read_ids(const Encoder& encoder, std::size_t column, std::span<const std::string> texts,
                  const std::string& name);

}  // namespace holdall::detail
