// Internal: a loaded model, with what serving it needs.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <vector>

#include "holdall/model/inference/forward_pass.h"
#include "holdall/model/model_state.h"
#include "holdall/model/recommender.h"

namespace holdall::detail {

/// Each request keeps the one that it began with, so a swap drops none.
struct ServedModel {
  explicit ServedModel(const std::shared_ptr<ModelState>& its_state, const SearchSettings& search = {},
                       const std::optional<Model>& ranker = {});

  /// Names the model, and its ranker if it has one.
  static std::string version_of(const std::string& model, const std::string& ranker) {
    return ranker.empty() ? model : model + '+' + ranker;
  }

  const std::string version;
  const std::shared_ptr<const ModelState> state;
  /// The fields that a request's rows may have.
  const std::vector<RequestColumn> columns = request_columns(state->inference.encoder.schema);
  std::unordered_map<std::string_view, std::size_t> column_of;
  /// All requests are one source, with those columns.
  BoundSource requests;

  std::mutex mutex;
  /// Working memory that no batch uses at the moment.
  std::vector<std::unique_ptr<ForwardPass>> spare_passes;

  std::optional<Recommender> recommender;
  /// Builds its index, while the first requests are searched exactly.
  std::jthread indexer;
};

}  // namespace holdall::detail
