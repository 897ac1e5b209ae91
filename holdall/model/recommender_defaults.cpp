#include "holdall/model/recommender_defaults.h"

#include <algorithm>
#include <cmath>

#include "holdall/base/fail.h"

namespace holdall::detail {
namespace {

void check_sequence_settings(const ModelOptions& model) {
  const ModelOptions usual;
  if (model.kind == ModelKind::sasrec && model.dim % model.heads != 0)
    fail("model.dim = {} is no multiple of model.heads = {}", model.dim, model.heads);
  if (model.kind != ModelKind::sasrec && model.kind != ModelKind::automatic &&
      (model.blocks != usual.blocks || model.heads != usual.heads || model.max_history != usual.max_history))
    fail("model.blocks, model.heads and model.max_history are for sasrec, and the model is {}",
         name_of(model.kind));
}

}  // namespace

void check_recommender_settings(const Settings& settings) {
  const ModelOptions& model = settings.model;
  const DataOptions& data = settings.data;
  check_sequence_settings(model);
  if (data.user.empty() != data.item.empty()) fail("a recommender needs both --user and --item");
  if (data.user.empty()) {
    if (is_recommender(model.kind))
      fail("model.kind = {} is a recommender, which needs --user and --item", name_of(model.kind));
    if (model.dim == 0) fail("model.dim must be at least 1");
    if (model.popularity || model.temperature || model.negatives)
      fail(
          "model.popularity, model.temperature and model.negatives are for recommenders, which need --user "
          "and --item");
    return;
  }
  if (!is_recommender(model.kind))
    fail(
        "{} predicts a label, and --user with --item trains a recommender; set model.kind to auto, two_tower "
        "or sasrec, or in C++ start from recommender_settings()",
        name_of(model.kind));
  if (model.kind == ModelKind::sasrec && data.time.empty())
    fail("sasrec needs --time, the column that orders each user's items");
  const auto refuse_if = [](bool is_given, std::string_view what) {
    if (is_given) fail("{} does not apply to a recommender", what);
  };
  refuse_if(!data.weight.empty(), "--weight");
  refuse_if(!data.group.empty(), "--group");
  refuse_if(!data.more_labels.empty(), "a second --label");
  refuse_if(data.task.has_value(), "data.task");
  refuse_if(data.eviction.has_value(), "data.eviction");
  refuse_if(!data.keep_ids, "data.keep_ids = false");
  refuse_if(data.shuffle_rows != DataOptions{}.shuffle_rows, "data.shuffle_rows");
  refuse_if(model.hidden != ModelOptions{}.hidden, "model.hidden");
  refuse_if(settings.sparse.prior.has_value(), "sparse.prior");
  refuse_if(settings.train.average_weights != TrainOptions{}.average_weights, "train.average_weights");
  refuse_if(settings.train.hide_ids != TrainOptions{}.hide_ids, "train.hide_ids");
  refuse_if(settings.train.warmup_steps.has_value(), "train.warmup_steps");
  refuse_if(
      std::ranges::any_of(settings.columns, [](const ColumnOptions& its) { return its.width.has_value(); }),
      "a column's width");
}

ModelOptions chosen_for(const TrainingData& data, ModelOptions options) {
  if (options.kind == ModelKind::automatic)
    options.kind = data.is_held_back_by_time ? ModelKind::sasrec : ModelKind::two_tower;
  const bool is_sequence = options.kind == ModelKind::sasrec;
  // Wider vectors were better on every log, so only their cost holds them back.
  const std::size_t items = items_of(data.encoder).keys().size();
  if (options.dim == 0) options.dim = items > 1'000'000 ? 64 : items > 250'000 || is_sequence ? 128 : 256;
  if (!options.temperature) options.temperature = is_sequence ? 0.09F : 0.08F;
  if (!options.popularity) options.popularity = is_sequence ? 0 : 0.03F;
  if (!options.negatives) options.negatives = is_sequence ? 1024 : 4096;
  check_sequence_settings(options);
  return options;
}

int recommender_batch_size(const ModelOptions& model, std::int64_t rows) {
  // A query of two_tower is a whole history, and one of sasrec a single item.
  return static_cast<int>(
      std::clamp<std::int64_t>(rows / 96, 256, model.kind == ModelKind::sasrec ? 2048 : 16384));
}

// The loss is a sum, and a row has a length of about 1.
Optimizer recommender_optimizer(OptimizerKind kind, const ModelOptions& model) {
  using enum OptimizerKind;
  const float unit = 1 / std::sqrt(static_cast<float>(std::max(model.dim, 1)));
  switch (kind) {
    case adagrad:
    case rowwise_adagrad:
      return {.learning_rate = (model.kind == ModelKind::sasrec ? 0.7F : 0.2F) * unit, .eps = 0.3F * unit};
    case sgd: return {.learning_rate = 0.005F};
    case adam:
    case partial_rowwise_adam: return {.learning_rate = 0.03F * unit};
    case lamb:
    case partial_rowwise_lamb: return {.learning_rate = 0.03F};
    case lars: return {.learning_rate = 10};
  }
  return {};
}

}  // namespace holdall::detail
