// Internal: a loaded model, with what serving it needs.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

/// Each request keeps the one that it began with, so a swap drops none.
struct ServedModel {
  explicit ServedModel(std::shared_ptr<const ModelState> its_state) : state(std::move(its_state)) {
    const Schema& schema = state->inference.encoder.schema;
    requests.info = {.name = "rows", .kind = SourceKind::rows};
    for (const RequestColumn& column : columns) {
      column_of.emplace(column.name, requests.info.columns.size());
      requests.info.columns.push_back(column.name);
    }
    requests.binding = bind_columns(requests.info, schema, Purpose::prediction);
    requests.style = style_for(requests.info, state->settings.read, {}, schema);
  }

  const std::shared_ptr<const ModelState> state;
  /// The fields that a request's rows may have.
  const std::vector<RequestColumn> columns = request_columns(state->inference.encoder.schema);
  std::unordered_map<std::string_view, std::size_t> column_of;
  /// All requests are one source, with those columns.
  BoundSource requests;

  std::mutex mutex;
  /// Working memory that no batch uses at the moment.
  std::vector<std::unique_ptr<ForwardPass>> spare_passes;
};

}  // namespace holdall::detail
