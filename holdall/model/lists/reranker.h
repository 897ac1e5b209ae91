// Internal: reordering a recommender's lists by a model that predicts a label.
#pragma once

#include <span>

#include "holdall/data/reading/stored_input.h"
#include "holdall/model/recommender.h"

namespace holdall::detail {

class Reranker {
 public:
  /// `lists` is the recommender's. Throws ValueError unless its users and items are all that `ranker` needs.
  Reranker(Model ranker, const Schema& lists);

  /// Each list keeps its best k.
  void reorder(std::span<ItemList> lists, std::size_t k) const;

 private:
  std::vector<float> predict(std::span<const ItemList> lists) const;

  Model ranker_;
  /// Its columns are the user and the item.
  BoundSource pairs_;
};

}  // namespace holdall::detail
