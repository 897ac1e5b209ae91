#include "holdall/model/defaults.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/config/fields.h"
#include "holdall/embedding/gpu_embedding_tables.h"
#include "holdall/model/network/network.h"
#include "holdall/model/recommender_defaults.h"

namespace holdall::detail {
namespace {

float default_learning_rate(OptimizerKind kind, ModelKind model, int batch_size) {
  using enum OptimizerKind;
  switch (kind) {
    // The loss is a mean, so this is a fixed step for each example, up to what the commonest rows can bear.
    case sgd: return std::min(0.004F * static_cast<float>(batch_size), 0.5F);
    case adagrad:
    case rowwise_adagrad: return model == ModelKind::linear ? 0.12F : 0.05F;
    case adam:
    case partial_rowwise_adam: return 0.005F;
    case lamb:
    case partial_rowwise_lamb: return 0.05F;
    case lars: return 10;
  }
  return 0;
}

Optimizer click_optimizer(OptimizerKind kind, ModelKind model, int batch_size, RunKind run) {
  // A step moves the rows of all of an example's features the same way, so their effects add up.
  const auto features = static_cast<float>(run.features);
  float learning_rate = std::min(1.0F, 40 / features) * default_learning_rate(kind, model, batch_size);
  // Long steps find interactions sooner, but would wipe out what earlier runs have learnt.
  if (kind == OptimizerKind::adagrad && model != ModelKind::linear) {
    const float of_new_model = std::min(0.2F, 2.4F / features) * std::clamp(40 / features, 0.5F, 1.0F);
    learning_rate = run.has_starting_model ? std::min(learning_rate, of_new_model) : of_new_model;
  }
  const bool adagrad = kind == OptimizerKind::adagrad || kind == OptimizerKind::rowwise_adagrad;
  return {.learning_rate = learning_rate,
          // With a tiny eps, Adagrad moves a row by a full step on its first example, which is mostly noise.
          .eps = adagrad ? 0.1F / static_cast<float>(batch_size) : Optimizer{}.eps};
}

}  // namespace

void require_cpu(const std::string& device, std::string_view user) {
  if (device != "auto" && device_for_tables(device).type != "cpu")
    fail("{} works on the CPU alone, and the device is {}", user, device);
}

void check_settings(const Settings& settings) {
  config::validate(settings);
  check_recommender_settings(settings);
  device_for_tables(settings.device);
  try {
    validate(optimizer_for(settings, 1));
  } catch (const ValueError& error) {
    fail("sparse.{}", error.what());
  }
  const ModelOptions& model = settings.model;
  const ModelOptions usual;
  const bool has_hidden = has_hidden_layers(model.kind);
  const auto warn_if = [&](bool unused, const char* key) {
    if (unused)
      log(LogLevel::warning, fmt::format("{} has no effect on a {} model", key, name_of(model.kind)));
  };
  warn_if(model.kind == ModelKind::linear && model.dim != usual.dim, "model.dim");
  warn_if(model.kind == ModelKind::linear &&
              std::ranges::any_of(settings.columns,
                                  [](const ColumnOptions& column) { return column.width.has_value(); }),
          "a column's width");
  warn_if(!has_hidden && model.hidden != usual.hidden, "model.hidden");
  warn_if(!has_hidden && model.dropout != usual.dropout, "model.dropout");
  if (model.experts != usual.experts &&
      (settings.data.more_labels.empty() || !has_hidden || model.hidden.empty()))
    log(LogLevel::warning, "model.experts has an effect only with several labels and hidden layers");
  warn_if(model.kind != ModelKind::dcnv2 && model.cross_layers != usual.cross_layers, "model.cross_layers");
  warn_if(model.kind != ModelKind::dcnv2 && model.cross_rank != usual.cross_rank, "model.cross_rank");
}

ReadOptions read_options_after_training(ReadOptions options) {
  options.header.reset();
  options.skip_lines.reset();
  options.skip_bad_lines = false;
  return options;
}

int batch_size_for(const Settings& settings, std::int64_t rows) {
  if (is_recommender(settings.model.kind))
    return settings.train.batch_size.value_or(recommender_batch_size(settings.model, rows));
  // A small file needs small batches to get enough steps out of an epoch.
  const std::int64_t least = std::clamp<std::int64_t>(rows / 16, 8, 64);
  return settings.train.batch_size.value_or(
      static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(rows / 200, least, 1024))));
}

int warmup_steps_for(const Settings& settings, std::int64_t rows) {
  return settings.train.warmup_steps.value_or(
      static_cast<int>(std::min<std::int64_t>(rows / batch_size_for(settings, rows) / 2, 50)));
}

// The more features share what there is to learn, the less each of them should move.
float first_prior_for(ModelKind model, RunKind run, std::int64_t rows) {
  if (is_recommender(model)) return 0;
  if (!has_hidden_layers(model) || run.has_starting_model) return 4;
  // An epoch of many rows takes so many steps that a weak prior lets the second one memorise.
  const float most = 12 * std::clamp(std::sqrt(static_cast<float>(rows) / 150'000), 1.0F, 3.0F);
  return std::clamp(1.5F * static_cast<float>(run.features), 4.0F, most);
}

NetworkForm form_for(ModelKind model, std::size_t features) {
  // The pairs grow with the square of the features, and would drown the other terms.
  return {std::min(1.0F, 10 / static_cast<float>(features)), model == ModelKind::deepfm};
}

Optimizer optimizer_for(const Settings& settings, int batch_size, RunKind run) {
  const SparseOptions& options = settings.sparse;
  const Optimizer usual = is_recommender(settings.model.kind)
                              ? recommender_optimizer(options.optimizer, settings.model)
                              : click_optimizer(options.optimizer, settings.model.kind, batch_size, run);
  return {.kind = options.optimizer,
          .learning_rate = options.learning_rate.value_or(usual.learning_rate),
          .eps = options.eps.value_or(usual.eps),
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .momentum = options.momentum,
          .eta = options.eta,
          .weight_decay = options.weight_decay,
          .weight_decay_mode = options.weight_decay_mode,
          .max_gradient = options.max_gradient,
          .max_norm = options.max_norm};
}

}  // namespace holdall::detail
