// Internal: the columns of all training files together, and their statistics.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "holdall/data/infer/kinds.h"
#include "holdall/data/infer/roles.h"

namespace holdall::detail {

class ColumnSurvey final : public RowSurvey {
 public:
  ColumnSurvey(const Inputs& inputs, const RoleOptions& options, const ReadOptions& read,
               bool keeps_weightless_rows);

  const Schema* known() const override { return sources_.empty() ? nullptr : &schema; }
  Selection open(BoundSource& source, bool is_last) override;
  void add(const BoundSource& source, const ColumnBlock& block) override;

  /// A collective, after the last source. It completes the sources' bindings, and returns what is known of
  /// each column. For libFM and libFFM those are a source's two.
  std::vector<ColumnEvidence> finish(StoredInput& input);

  /// Only the names of its columns are settled, and where those come from.
  Schema schema;
  RoleContext context;
  /// The columns that nobody meant as one: pandas' row numbers, and a folder that all files lie in.
  std::set<std::size_t> row_numbers;
  std::set<std::size_t> constant_partitions;

 private:
  std::vector<std::size_t> add_columns(const SourceInfo& source);
  void check_labels(const BoundSource& source, const ColumnBlock& block) const;

  const RoleOptions& options_;
  bool skips_bad_lines_;
  bool keeps_weightless_rows_;
  std::set<std::string> constant_folder_keys_;
  /// By column, as far as the options can be applied yet.
  std::vector<std::optional<ColumnKind>> chosen_;

  std::mutex mutex_;
  std::vector<ColumnStatistics> columns_;
  /// By source, and then by the columns that there were then.
  Lists<SourceStatistics> sources_;
};

}  // namespace holdall::detail
