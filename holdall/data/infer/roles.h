// Internal: the parts that the user's options give to columns: the label, the weight, the time, and chosen
// kinds.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/reading/side_input.h"

namespace holdall::detail {

enum class LabelNeed : std::uint8_t { required, optional, none };

struct RoleOptions {
  const DataOptions& data;
  std::span<const ColumnOptions> columns;
  LabelNeed need = LabelNeed::required;
  /// If set, only the columns that this schema has no use for are open, and the others count as ignored.
  const Schema* earlier = nullptr;
  /// The settings may name their columns too.
  std::span<const SideInput> sides;
};

/// What is known of the input when the roles are given.
struct RoleContext {
  /// For messages.
  std::string file;
  /// Otherwise a column that is to be configured or ignored may come in a later file.
  bool has_all_columns = true;
  /// Whether the first column holds only a classifier's labels.
  bool starts_with_labels = false;
  /// The columns that are not the label unless the user says so.
  std::vector<bool> is_unlikely;
};

/// The column that `data.group` names, if any. `file` is for messages.
std::optional<std::size_t> group_column_of(const Schema& schema, const DataOptions& data,
                                           const std::string& file);

/// Throws ValueError if the rows cannot be grouped by `column`, which the user calls `name`.
void check_group_column(const Schema& schema, std::size_t column, const std::string& name);

/// Throws ValueError unless some label has an AUC.
void check_can_group(const Schema& schema);

/// Sets the schema's labels, weight, time, group, user, item and joins, and its columns' widths and tables.
/// Returns the kinds that the options choose, by column. Throws ValueError for options that contradict each
/// other or the columns.
std::vector<std::optional<ColumnKind>> assign_roles(Schema& schema, const RoleOptions& options,
                                                    const RoleContext& context);

}  // namespace holdall::detail
