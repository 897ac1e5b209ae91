// Internal: choosing the values that get rows by streaming them through open vocabularies.
#pragma once

#include <optional>
#include <vector>

#include "holdall/data/source/ranks.h"
#include "holdall/data/vocabulary/table_coding.h"
#include "holdall/embedding/open_vocabulary.h"

namespace holdall::detail {

/// The values arrive one by one in the files' order, and the first rank sees them all. The epochs then train
/// the rows of those that are left, so no work goes into a row that would be evicted.
class OpenTables {
 public:
  /// The tables' vocabularies are the start, with what an earlier run has `saved`, unless that is null.
  OpenTables(std::span<const TableCoding> tables, const DataOptions& data, Ranks ranks, const File* saved);

  /// These are collectives. Each rank gives equally many blocks.
  void add(std::vector<Lists<std::uint64_t>> blocks);
  /// The values that have stayed keep their rows, and the others take those that are free. `counter` has
  /// this rank's share of the keys, and is drained.
  IdTally refit(std::size_t index, TableCoding& table, KeyCounter& counter);

  /// After every table's `refit`, what the next run needs. Only the first rank has it.
  std::optional<File> save();

 private:
  struct Stream {
    std::string name;
    std::optional<OpenVocabulary> vocabulary;
    std::int64_t values = 0;
    /// In place of the vocabulary, once that is done.
    VocabularyState state;
  };
  static void admit(Stream& stream, std::span<const std::uint64_t> keys);

  const DataOptions& data_;
  Ranks ranks_;
  std::vector<Stream> streams_;
};

}  // namespace holdall::detail
