// Tables that are keyed by arbitrary numbers or texts, in one process or sharded. See
// docs/open-vocabularies.md.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/embedding/admission.h"
#include "holdall/embedding/embedding_operator.h"

namespace holdall {

enum class IdKind : std::uint8_t { number, text };

/// A `Batch` whose ids are either `indices`, which may be any numbers, or else `texts`.
struct IdBatch : Batch {
  std::span<const std::string_view> texts;
};

/// A batch's ids as rows. While `rows` lives, none of them is given to another id, so keep it until the
/// backward pass. It is a `Batch` that refers to the other arrays of the original one.
struct RowBatch : Batch {
  std::shared_ptr<const std::vector<std::int32_t>> rows;
};

/// The ids with rows in one table.
struct AdmittedIds {
  std::vector<std::int64_t> keys;
  std::vector<std::string> texts;
  std::vector<std::int32_t> rows;
};

/// Turns ids into rows of an operator's tables, without collisions. A table of n rows holds up to n - 1 ids;
/// all others share row 0. With an `init_bound` of 0, tables take their memory only as ids arrive.
///
/// With `ShardedEmbeddingTables` each id is known to one rank, and all but `state` and `restore` are
/// collectives. Const methods of a local one may run on several threads at once.
class OpenVocabularies {
 public:
  /// `tables` must stay where it is. There is one `Admission` for each table.
  OpenVocabularies(EmbeddingOperator& tables, const std::vector<Admission>& admissions,
                   IdKind kind = IdKind::number);
  ~OpenVocabularies();
  OpenVocabularies(OpenVocabularies&&) noexcept;
  OpenVocabularies& operator=(OpenVocabularies&&) noexcept;

  /// For training. It counts the ids, and gives those that are due a row with fresh weights and state. A bad
  /// batch changes nothing.
  RowBatch admit(const IdBatch& batch, bool ignores_min_count = false);
  /// For prediction. It changes nothing.
  RowBatch find(const IdBatch& batch) const;
  /// Stands for either on a rank whose input is bad. The others throw ValueError with the reason.
  void refuse_batch(std::string_view reason) const;

  /// How many ids have rows.
  std::int64_t size(std::size_t table) const;
  AdmittedIds ids(std::size_t table) const;

  /// What this process knows, by table. Saving it with the used rows of `shards()` saves the tables.
  std::vector<VocabularyState> state() const;
  /// Changes nothing if it throws.
  void restore(std::span<const VocabularyState> state);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace holdall
