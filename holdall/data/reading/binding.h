// Internal: which of a source's columns holds each column of a schema, and how the source writes its values.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/reading/reader.h"
#include "holdall/data/values/style.h"

namespace holdall::detail {

/// `Label::column` of a schema without a label.
inline constexpr std::size_t kNoLabel = kAbsent;
/// The most fields that libFM's ids are spread over.
inline constexpr std::size_t kMostLibfmFields = 64;

/// Training reads every column that has a part, evaluation does without the time, and prediction needs the
/// features alone.
enum class Purpose : std::uint8_t { training, evaluation, prediction };

/// A column of a source that holds cells for a libFM or libFFM model.
struct SparseInput {
  std::size_t column = 0;
  /// Set for a request's `f1`, `f2` and so on, where a file's cells carry their own.
  std::optional<std::uint32_t> field;
  /// For a request's `x17`, which holds the value of that one id.
  std::string id;
};

struct Binding {
  /// For each column of the schema, the source's, or kAbsent.
  std::vector<std::size_t> columns;
  /// The source's columns whose text goes out beside the predictions.
  std::vector<std::size_t> kept;
  std::vector<SparseInput> sparse;
  Purpose purpose = Purpose::training;
};

/// Matches columns by name if the source has a header, and by position otherwise.
Binding bind_columns(const SourceInfo& source, const Schema& schema, Purpose purpose,
                     std::span<const std::string> keep = {});

/// Throws ValueError unless a source of this format can give the schema's columns.
void check_format(const SourceInfo& source, const Schema& schema);

/// For each column of the schema, the source's one of that name or position, or kAbsent.
std::vector<std::size_t> match_columns(const SourceInfo& source, const Schema& schema, Purpose purpose);

/// What to read of a source that is bound.
Selection selection_for(const SourceInfo& source, const Schema& schema, const Binding& binding);

struct RequestColumn {
  std::string name;
  bool is_required = false;
  bool takes_lists = false;
};

/// The fields by which a row of a request gives this model's features.
std::vector<RequestColumn> request_columns(const Schema& schema);

/// Of the block's columns that hold the schema's numbers and times.
StyleEvidence style_evidence(const ColumnBlock& block, const Schema& schema, const Binding& binding);

/// The options come first, then the source's own cells, and then the training data.
Style style_for(const SourceInfo& source, const ReadOptions& options, const StyleEvidence& evidence,
                const Schema& schema);

}  // namespace holdall::detail
