// Internal: deciding between classification and regression.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <string>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/raw_rows.h"
#include "holdall/data/schema.h"
#include "holdall/data/source/column_block.h"
#include "holdall/distributed/exchange.h"

namespace holdall::detail {

class LabelCensus {
 public:
  void add(const RawBlock& block) {
    if (first_unusual_.empty()) first_unusual_ = block.first_unusual_label;
    const CodedColumn labels = CodedBlock(block.coded, {}).labels;
    for (const std::uint64_t word : labels.values()) {
      if (values_.size() < 3) values_.insert(std::bit_cast<double>(word));
    }
    const std::int64_t usual = std::ranges::count_if(
        labels.reals(), [](double label) { return label == 0 || std::abs(label) == 1; });
    usual_ += usual;
    unusual_ += block.rows - usual;
  }

  /// Adds what the other ranks have seen.
  void join(const distributed::ProcessGroup& group) {
    for (const double value :
         gather_joined(group, "share_labels()", std::vector(values_.begin(), values_.end())))
      values_.insert(value);
    usual_ = combined(group, usual_);
    unusual_ = combined(group, unusual_);
    for (const std::string& text : gather_texts(group, "share_unusual_label()", first_unusual_)) {
      if (first_unusual_.empty()) first_unusual_ = text;
    }
  }

  void settle(Schema& schema, std::optional<Task> wanted) const {
    const std::string name = quote(schema.label_text());
    if (values_.size() == 1)
      fail("the label {} is {} in every row, so there is nothing to learn", name, *values_.begin());
    if (values_.size() > 2 && wanted == Task::classification) {
      fail("the label {} has more than two values; to classify, give a rule such as --label 'rating>=4'",
           name);
    }
    if (values_.size() > 2 && !wanted && unusual_ == 0) {
      fail(
          "the label {} has the values -1, 0 and 1; give a rule such as --label {}, or set "
          "data.task=regression",
          name, quote(schema.label_text() + ">0"));
    }
    if (values_.size() > 2 && !wanted && unusual_ != 0 && unusual_ * 100 < usual_) {
      fail(
          "{}, though nearly all are 0 or 1; correct it, give a rule such as --label {}, or set "
          "data.task=regression",
          first_unusual_, quote(schema.label_text() + ">0"));
    }
    schema.label.task = wanted.value_or(values_.size() == 2 ? Task::classification : Task::regression);
    if (schema.label.task == Task::regression) return;
    schema.label.negative = *values_.begin();
    schema.label.positive = *values_.rbegin();
  }

 private:
  std::set<double> values_;
  std::int64_t usual_ = 0;
  std::int64_t unusual_ = 0;
  std::string first_unusual_;
};

}  // namespace holdall::detail
