#include "holdall/data/training/label_census.h"

#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/ids.h"

namespace holdall::detail {

std::vector<LabelCensus> LabelCensus::for_each_label(const Schema& schema) {
  std::vector<LabelCensus> all;
  all.reserve(schema.label_count());
  for (std::size_t index = 0; index < schema.label_count(); ++index) all.emplace_back(index);
  return all;
}

void LabelCensus::count(double label, std::int64_t rows) {
  if (rows_.size() < 3 || rows_.contains(label)) rows_[label] += rows;
}

void LabelCensus::add(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                      const FeatureBlock& features) {
  if (!encoder.schema.has_label()) return;
  const TypedColumn& cells = block.columns[source.binding.columns[encoder.schema.label_at(index_).column]];
  std::vector<std::uint32_t> uses = cells.uses();
  // Each value is counted at its first row.
  for (std::size_t row = 0; row < features.rows(); ++row) {
    const std::int64_t rows = std::exchange(uses[cells.codes[row]], 0);
    if (rows == 0) continue;
    const double label = features.labels_at(index_)[row];
    const bool is_usual = label == 0 || std::abs(label) == 1;
    count(label, rows);
    (is_usual ? usual_ : unusual_) += rows;
    if (!is_usual && first_unusual_.empty())
      first_unusual_ =
          fmt::format("{}: the label is {}", source.info.place(block.lines[row]), quote(text_of(cells[row])));
  }
}

void LabelCensus::add(const LabelCensus& later) {
  for (const auto& [label, rows] : later.rows_) count(label, rows);
  usual_ += later.usual_;
  unusual_ += later.unusual_;
  if (first_unusual_.empty()) first_unusual_ = later.first_unusual_;
}

void LabelCensus::join(const Ranks& ranks) {
  struct Counted {
    double label;
    std::int64_t rows;
  };
  std::vector<Counted> own;
  for (const auto& [label, rows] : std::exchange(rows_, {})) own.push_back({label, rows});
  for (const auto [label, rows] : ranks.gather("share_labels()", std::move(own))) count(label, rows);
  usual_ = ranks.sum(usual_);
  unusual_ = ranks.sum(unusual_);
  for (const std::string& text : ranks.gather("share_unusual_label()", first_unusual_)) {
    if (first_unusual_.empty()) first_unusual_ = text;
  }
}

void LabelCensus::settle(Schema& schema, std::optional<Task> wanted) const {
  const std::string name = quote(schema.label_text(index_));
  if (rows_.size() == 1)
    fail("the label {} is {} in every row, so there is nothing to learn", name, rows_.begin()->first);
  if (rows_.size() > 2 && wanted == Task::classification)
    fail("the label {} has more than two values; to classify, give a rule such as --label 'rating>=4'", name);
  if (rows_.size() > 2 && !wanted && unusual_ == 0) {
    fail(
        "the label {} has the values -1, 0 and 1; give a rule such as --label {}, or set "
        "data.task=regression",
        name, quote(schema.label_text(index_) + ">0"));
  }
  if (rows_.size() > 2 && !wanted && unusual_ != 0 && unusual_ * 100 < usual_) {
    fail(
        "{}, though nearly all are 0 or 1; correct it, give a rule such as --label {}, or set "
        "data.task=regression",
        first_unusual_, quote(schema.label_text(index_) + ">0"));
  }
  Label& label = schema.label_at(index_);
  label.task = wanted.value_or(rows_.size() == 2 ? Task::classification : Task::regression);
  if (label.task == Task::regression) return;
  label.negative = rows_.begin()->first;
  label.positive = rows_.rbegin()->first;
}

}  // namespace holdall::detail
