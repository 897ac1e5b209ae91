// Everything that can be set about a training run. `holdall config` lists it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/base/dtype.h"
#include "holdall/data/options.h"
#include "holdall/embedding/optimizer.h"
#include "holdall/sharding/plan.h"

namespace holdall {

/// The last three are recommenders. `automatic` is `sasrec` for a log with an order, and else `two_tower`.
enum class ModelKind : std::uint8_t { linear, fm, deepfm, dlrm, dcnv2, two_tower, sasrec, automatic };

constexpr auto enum_names(ModelKind) {
  return std::to_array<std::string_view>(
      {"linear", "fm", "deepfm", "dlrm", "dcnv2", "two_tower", "sasrec", "auto"});
}

constexpr bool is_recommender(ModelKind kind) { return kind >= ModelKind::two_tower; }

struct ModelOptions {
  ModelKind kind = ModelKind::deepfm;
  /// With 0, a recommender chooses it.
  int dim = 16;
  std::vector<int> hidden = {128, 64};
  float dropout = 0.2F;
  int cross_layers = 2;
  int cross_rank = 32;
  Precision precision = Precision::fp32;
  /// These three are for `sasrec`.
  int blocks = 1;
  int heads = 1;
  int max_history = 50;
  /// A recommender chooses these three if they are unset.
  std::optional<float> popularity;
  std::optional<float> temperature;
  std::optional<int> negatives;
  /// For several labels.
  int experts = 4;
};

struct TrainOptions {
  int epochs = 50;
  int patience = 2;
  std::optional<int> batch_size;
  std::int64_t seed = 0;
  std::optional<std::int64_t> checkpoint_every;
  /// These three are for the models that predict a label.
  bool average_weights = true;
  float hide_ids = 0.04F;
  std::optional<int> warmup_steps;
};

/// The tables' optimizer. What is unset gets a value that suits the optimizer and the batch size.
struct SparseOptions {
  OptimizerKind optimizer = OptimizerKind::adagrad;
  std::optional<float> learning_rate;
  std::optional<float> eps;
  float beta1 = Optimizer{}.beta1;
  float beta2 = Optimizer{}.beta2;
  float momentum = Optimizer{}.momentum;
  float eta = Optimizer{}.eta;
  float weight_decay = 0;
  std::optional<WeightDecayMode> weight_decay_mode;
  float max_gradient = 0;
  float max_norm = 0;
  bool stochastic_rounding = true;
  std::optional<float> prior;
};

/// The dense layers' optimizer, Adam.
struct DenseOptions {
  float learning_rate = 0.002F;
  float weight_decay = 0;
};

/// A path that is empty turns its reporter off.
struct StatsOptions {
  std::int64_t interval = 100;
  bool log = false;
  std::string jsonl;
  std::string prometheus;
  std::string trace;
};

/// A monitor that makes one file from a window of steps. An empty path turns it off.
struct CaptureOptions {
  std::string path;
  std::int64_t first_step = 1;
  std::int64_t steps = 100;
  std::int64_t every = 1;

  bool operator==(const CaptureOptions&) const = default;
};

struct MonitorOptions {
  StatsOptions stats;
  CaptureOptions record;
  CaptureOptions params;
};

/// Where the tables lie, with several ranks.
struct ShardingOptions {
  ShardingKind kind = ShardingKind::automatic;
  /// Exceptions, each as "TABLE=KIND".
  std::vector<std::string> tables;
  std::optional<std::int64_t> memory_limit;
  /// A benchmark-parameters file. Without one the traffic is taken from the training rows' counts.
  std::string params;

  bool operator==(const ShardingOptions&) const = default;
};

struct Settings {
  ReadOptions read;
  DataOptions data;
  std::vector<ColumnOptions> columns;
  ModelOptions model;
  TrainOptions train;
  SparseOptions sparse;
  DenseOptions dense;
  MonitorOptions monitor;
  ShardingOptions sharding;
  /// Where the tables lie. The dense layers run on the CPU.
  std::string device = "cpu";
};

/// The defaults for a recommender, which learns from the log with these two columns.
Settings recommender_settings(std::string user, std::string item);

void describe(config::Fields& fields, ModelOptions& options);
void describe(config::Fields& fields, TrainOptions& options);
void describe(config::Fields& fields, SparseOptions& options);
void describe(config::Fields& fields, DenseOptions& options);
void describe(config::Fields& fields, StatsOptions& options);
void describe(config::Fields& fields, CaptureOptions& options);
void describe(config::Fields& fields, MonitorOptions& options);
void describe(config::Fields& fields, ShardingOptions& options);
void describe(config::Fields& fields, Settings& settings);

}  // namespace holdall
