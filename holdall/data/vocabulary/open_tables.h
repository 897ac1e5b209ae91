// Internal: choosing the values that get rows by streaming them through open vocabularies.
#pragma once

#include <optional>
#include <vector>

#include "holdall/data/one_offs.h"
#include "holdall/data/training/prepare.h"
#include "holdall/data/vocabulary/key_counter.h"
#include "holdall/embedding/open_vocabulary.h"

namespace holdall::detail {

using WordsByTable = std::vector<std::vector<std::uint64_t>>;

/// The values arrive one by one in the files' order, and rank 0 sees them all. The epochs then train the rows
/// of those that are left, so no work goes into a row that would be evicted.
class OpenTables {
 public:
  /// The encoder's vocabularies, and what the base model remembers, are the start.
  OpenTables(const Encoder& encoder, const PrepareOptions& options);

  /// These are collectives. Each rank gives equally many blocks.
  void add(const std::vector<WordsByTable>& blocks);
  /// The values that have stayed keep their rows, and the others take those that are free. `counter` has
  /// this rank's share of the keys, and is drained.
  Recurrence refit(std::size_t index, TableCoding& table, KeyCounter& counter);

  /// After every table's `refit`, what the next run needs. Only rank 0 has it.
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

  const PrepareOptions& options_;
  std::vector<Stream> streams_;
};

}  // namespace holdall::detail
