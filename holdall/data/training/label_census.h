// Internal: deciding between classification and regression.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

class LabelCensus {
 public:
  /// `index` is the label's, in the schema.
  explicit LabelCensus(std::size_t index = 0) : index_(index) {}
  /// One for each label.
  static std::vector<LabelCensus> for_each_label(const Schema& schema);

  std::size_t index() const { return index_; }
  void add(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
           const FeatureBlock& features);
  /// `later` is about later rows.
  void add(const LabelCensus& later);
  /// A collective, which adds what the other ranks have seen.
  void join(const Ranks& ranks);

  /// Sets the label's task and a classifier's two values. Throws ValueError for labels that look like a
  /// fault.
  void settle(Schema& schema, std::optional<Task> wanted) const;
  /// For a classifier's label.
  std::int64_t rows_with(double label) const { return rows_.contains(label) ? rows_.at(label) : 0; }

 private:
  void count(double label, std::int64_t rows);

  std::size_t index_;
  /// Of up to three values.
  std::map<double, std::int64_t> rows_;
  /// The rows whose label is 0, 1 or -1, and the others.
  std::int64_t usual_ = 0;
  std::int64_t unusual_ = 0;
  /// The place and text of the first of those.
  std::string first_unusual_;
};

}  // namespace holdall::detail
