#include "holdall/model/lists/reranker.h"

#include <algorithm>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/source/row_collector.h"
#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

Reranker::Reranker(Model ranker, const Schema& lists) : ranker_(std::move(ranker)) {
  const Schema& schema = ranker_.schema();
  if (schema.is_recommender())
    fail("the ranker is a recommender itself; it must be a model that predicts a label");
  if (ranker_.state().inference.group.size() > 1) fail("the ranker must lie in one process");
  const std::string& user = lists.columns[lists.user_column.value_or(0)].name;
  const std::string& item = lists.columns[lists.item_column.value_or(0)].name;
  const std::vector<RequestColumn> columns = request_columns(schema);
  std::vector<std::string> others;
  for (const RequestColumn& column : columns) {
    if (column.name != user && column.name != item) others.push_back(column.name);
  }
  if (!others.empty())
    fail(
        "a ranker gets only {} and {}, and this one also needs {}; train it with those columns in side "
        "files, through --join, or without them",
        quote(user), quote(item), quote_some(others));
  if (std::ranges::count(columns, item, &RequestColumn::name) == 0)
    fail("the ranker does not use {}, so it cannot tell items apart", quote(item));
  pairs_.info = {.name = "the lists", .kind = SourceKind::rows};
  pairs_.info.columns = {user, item};
  pairs_.binding = bind_columns(pairs_.info, schema, Purpose::prediction);
  pairs_.style = style_for(pairs_.info, ranker_.settings().read, {}, schema);
}

std::vector<float> Reranker::predict(std::span<const ItemList> lists) const {
  const InferenceModel& model = ranker_.state().inference;
  ForwardPass pass(model);
  RowCollector rows(2);
  std::vector<float> predictions;
  const auto take = [&] {
    const EncodedBlock block = encode_block(model.encoder, pairs_, rows.take(), false, *model.watch);
    const std::span<const float> all = pass.predict(list_examples(block.words));
    // Of several labels, the first one ranks.
    for (std::size_t place = 0; place < all.size(); place += model.labels())
      predictions.push_back(all[place]);
  };
  for (const ItemList& list : lists) {
    for (const std::string& item : list.items) {
      rows.set(0, Value::text(list.owner));
      rows.set(1, Value::text(item));
      rows.end_row();
      if (rows.row() % kPredictionBatch == 0) take();
    }
  }
  if (rows.row() % kPredictionBatch != 0) take();
  model.watch->warn(model.id_file(), "the ranker's input");
  if (!are_finite(predictions)) fail("a prediction of the ranker overflows");
  return predictions;
}

void Reranker::reorder(std::span<ItemList> lists, std::size_t k) const {
  const std::vector<float> predictions = predict(lists);
  const float* own = predictions.data();
  for (ItemList& list : lists) {
    std::vector<std::string> items = std::exchange(list.items, {});
    std::vector<std::size_t> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t place) { return own[place]; });
    list.scores.clear();
    for (const std::size_t place : std::span(order).first(std::min(k, order.size()))) {
      list.items.push_back(std::move(items[place]));
      list.scores.push_back(own[place]);
    }
    own += items.size();
  }
}

}  // namespace holdall::detail
