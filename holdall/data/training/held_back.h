// Internal: the rows that a run holds back, as its model keeps them. They judge the next runs that start from
// it, and are then trained on. docs/model-format.md has the format.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "holdall/data/training/holdout.h"
#include "holdall/data/vocabulary/auxiliary_files.h"

namespace holdall::detail {

class HeldBackRows {
 public:
  /// `earlier` is the file of the model that the run began from, or null. A run that holds back no rows
  /// itself needs no judges. What an earlier run held back of the rows with the same checksum is dropped, as
  /// this run has it anyway.
  HeldBackRows(const File* earlier, std::string checksum, bool needs_judges, const std::string& temp_dir);

  /// These two are collectives. They add to the input the earlier rows that are now to be trained on, or
  /// those that judge this run.
  void add_due(StoredInput& input, const Schema& schema) const { add(input, schema, false); }
  void add_judges(StoredInput& input, const Schema& schema) const { add(input, schema, true); }

  /// The held rows of one of this run's blocks, with only the cells that the model reads. Any thread may call
  /// it.
  static std::vector<char> pack(const ColumnBlock& block, std::size_t source_number,
                                const BoundSource& source, const Schema& schema, const RowShare& held);
  /// A collective. Keeps those, in the order of the input.
  void keep(const Ranks& ranks, std::vector<Lists<char>> packed);

  /// The judges and this run's own. Only the first rank has it, and only if there are any.
  std::optional<File> save(const StoredInput& input, const Schema& schema);

 private:
  struct Block {
    std::size_t source = 0;
    std::uint64_t bytes = 0;
  };
  /// What one run has held back.
  struct Set {
    std::string checksum;
    std::int64_t rows = 0;
    std::vector<BoundSource> sources;
    std::vector<Block> blocks;
    /// Of its blocks, which lie back to back: in the earlier file, or for this run's in the spill.
    Spill::Extent extent;
    bool judges = false;
  };

  void read_sets(const SafetensorsReader& reader);
  void add(StoredInput& input, const Schema& schema, bool judges) const;

  const File* earlier_file_;
  /// The oldest first.
  std::vector<Set> earlier_;
  Set own_;
  std::string temp_dir_;
  Spill spill_;
};

}  // namespace holdall::detail
