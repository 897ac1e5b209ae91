// Internal: a column's values as the keys of ids, with the help of the ids that a table knows.
#pragma once

#include <deque>
#include <functional>
#include <string>

#include "holdall/data/examples/feature_block.h"
#include "holdall/data/reading/stored_input.h"
#include "holdall/data/values/lists.h"
#include "holdall/data/vocabulary/vocabulary.h"

namespace holdall::detail {

class IdReader {
 public:
  /// With `texts`, where it keeps those that it has respelled, it gives each id's text too.
  IdReader(const Column& column, const Vocabulary& known, const BoundSource& source, RowFaults& faults,
           std::deque<std::string>* texts)
      : column_(column),
        rules_(column.normalisation),
        known_(known),
        source_(source),
        faults_(faults),
        texts_(texts) {}

  void read_categories(const TypedColumn& values, FeatureValues& out);
  void read_lists(const TypedColumn& values, FeatureValues& out);

  /// If set, it tells which keys are known, in the place of the vocabulary.
  std::function<bool(std::uint64_t)> asks_shards;

 private:
  bool is_known(std::string_view text) const;
  /// It lasts until the next call.
  std::string_view text_for(Value value, const Style& style);
  bool may_have_other_zeros(std::string_view text) const;
  bool may_any_have_other_zeros(const TypedColumn& values) const;
  std::string_view with_known_zeros(std::string_view text);
  std::string_view word_for(bool flag) const;
  void check_digits(Value value);
  /// Whether the pieces are mostly known ids, so that the item was a list with another mark.
  bool are_known(std::span<const Value> pieces);
  void add(std::string_view text, const TypedColumn& values, FeatureValues& out);

  const Column& column_;
  const Normalisation& rules_;
  const Vocabulary& known_;
  const BoundSource& source_;
  RowFaults& faults_;
  std::deque<std::string>* texts_;
  std::string scratch_;
};

}  // namespace holdall::detail
