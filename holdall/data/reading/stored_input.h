// Internal: an input that is parsed once, and kept on disk to be gone through many times.
#pragma once

#include <mutex>
#include <vector>

#include "holdall/data/reading/binding.h"

namespace holdall::detail {

struct BoundSource {
  SourceInfo info;
  Binding binding;
  Style style;
};

struct StoredInput {
  /// Those that have rows.
  std::vector<BoundSource> sources;
  BlockStore blocks;
  /// The malformed lines that this rank has skipped.
  BadRows bad_lines;
  /// For messages.
  std::string name;
  /// If it is asked for: the same for the same cells, in whichever order the rows and columns come.
  std::uint64_t checksum = 0;
};

struct StoreOptions {
  const ReadOptions& read;
  const std::string& temp_dir;
  const ProgressHandler& progress;
  Ranks ranks;
  bool takes_checksum = false;
  /// So many bytes of the rows stay in memory.
  std::size_t memory_bytes = 0;
};

/// What looks at the rows on their way to disk.
class RowSurvey {
 public:
  virtual ~RowSurvey() = default;
  /// The columns that are expected so far, or null.
  virtual const Schema* known() const = 0;
  /// Sets the binding of the next source. Returns what to read of it.
  virtual Selection open(BoundSource& source, bool is_last) = 0;
  /// Gets each block of that source, on several threads at once and in no order.
  virtual void add(const BoundSource& source, const ColumnBlock& block) = 0;
};

/// For a schema that is settled, only the sources' styles are open.
class StyleSurvey final : public RowSurvey {
 public:
  StyleSurvey(const Schema& schema, Purpose purpose) : schema_(schema), purpose_(purpose) {}

  const Schema* known() const override { return &schema_; }
  Selection open(BoundSource& source, bool is_last) override;
  void add(const BoundSource& source, const ColumnBlock& block) override;
  /// A collective, after the last source.
  void set_styles(StoredInput& input, const StoreOptions& options, const Schema& schema);

  /// By source.
  std::vector<StyleEvidence> evidence;

 private:
  const Schema& schema_;
  Purpose purpose_;
  std::mutex mutex_;
};

/// These are collectives. The inputs are expanded already. This one leaves the sources' styles to the survey.
StoredInput store_input(const Inputs& inputs, const StoreOptions& options, RowSurvey& survey);
/// For a schema that is settled.
StoredInput store_input(const Inputs& inputs, const StoreOptions& options, const Schema& schema,
                        Purpose purpose);

}  // namespace holdall::detail
