#include "holdall/serving/served_model.h"

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/threads.h"
#include "holdall/model/lists/list_maker.h"

namespace holdall::detail {

ServedModel::ServedModel(const std::shared_ptr<ModelState>& its_state, const SearchSettings& search,
                         const std::optional<Model>& ranker)
    : version(version_of(its_state->identity, ranker ? ranker->state().identity : "")), state(its_state) {
  const Schema& schema = state->inference.encoder.schema;
  if (schema.is_recommender()) {
    ListMaker& maker = recommender.emplace(Model(its_state), search, ranker).maker();
    if (search.method == SearchMethod::approximate) maker.prepare_search();
    indexer = std::jthread([&maker](const std::stop_token& stop) {
      const HostThreadsScope some_cores(std::max(1, get_num_threads() / 2));
      try {
        maker.prepare_search(stop);
      } catch (const std::exception& error) {
        log(LogLevel::warning,
            fmt::format("the search stays exact, as its index cannot be built: {}", error.what()));
      }
    });
    return;
  }
  if (ranker || search != SearchSettings{})
    fail("--ranker and the search settings are for a recommender, and this model predicts a label");
  requests.info = {.name = "rows", .kind = SourceKind::rows};
  for (const RequestColumn& column : columns) {
    column_of.emplace(column.name, requests.info.columns.size());
    requests.info.columns.push_back(column.name);
  }
  requests.binding = bind_columns(requests.info, schema, Purpose::prediction);
  requests.style = style_for(requests.info, state->settings.read, {}, schema);
}

}  // namespace holdall::detail
