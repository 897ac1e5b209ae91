#include "holdall/model/settings.h"

#include "holdall/embedding/optimizer_fields.h"

namespace holdall {

Settings recommender_settings(std::string user, std::string item) {
  return {.data = {.user = std::move(user), .item = std::move(item)},
          .model = {.kind = ModelKind::automatic, .dim = 0, .dropout = 0.3F},
          .sparse = {.optimizer = OptimizerKind::rowwise_adagrad}};
}

void describe(config::Fields& fields, ModelOptions& options) {
  fields.add("kind", options.kind, "The model; auto chooses a recommender");
  fields.add("dim", options.dim, "The width of an embedding; with 0 a recommender chooses it")
      .at_least(0)
      .at_most(4096);
  fields.add("hidden", options.hidden, "The hidden layers of DeepFM, DLRM and DCN-V2")
      .at_least(1)
      .at_most(65536);
  fields
      .add("dropout", options.dropout,
           "The share of hidden units dropped in training, or for two_tower of a history's items")
      .at_least(0)
      .below(1);
  fields.add("cross_layers", options.cross_layers, "The number of DCN-V2's cross layers")
      .at_least(1)
      .at_most(64);
  fields.add("cross_rank", options.cross_rank, "The rank of DCN-V2's cross layers").at_least(1).at_most(4096);
  fields
      .add("experts", options.experts,
           "With several labels, the copies of the last hidden layer that they choose from")
      .at_least(1)
      .at_most(64);
  fields.add("precision", options.precision, "How the tables store their weights");
  fields.add("blocks", options.blocks, "The number of SASRec's blocks of attention").at_least(1).at_most(16);
  fields.add("heads", options.heads, "The heads of each such block").at_least(1).at_most(64);
  fields.add("max_history", options.max_history, "How many of a user's latest items SASRec reads")
      .at_least(1)
      .at_most(4096);
  fields
      .add("popularity", options.popularity,
           "The factor on the logarithm of an item's popularity in a recommender's scores")
      .at_least(-1)
      .at_most(1);
  fields
      .add("temperature", options.temperature,
           "What a recommender's cosines are divided by in training; by the data if unset")
      .at_least(0.02)
      .at_most(10);
  fields
      .add("negatives", options.negatives,
           "The items that a recommender draws for each step; by the data if unset")
      .at_least(1)
      .at_most(1 << 16);
}

void describe(config::Fields& fields, TrainOptions& options) {
  fields.add("epochs", options.epochs, "The most passes over the data").at_least(1);
  fields
      .add("patience", options.patience,
           "Stop after this many epochs that were no better; 0 runs all and keeps the last")
      .at_least(0);
  fields.add("batch_size", options.batch_size, "Rows in each step; by the data's size if unset")
      .at_least(1)
      .at_most(1 << 20);
  fields.add("seed", options.seed, "Decides the first weights, the order of rows and what is held back")
      .at_least(0);
  fields
      .add("checkpoint_every", options.checkpoint_every,
           "Steps between checkpoints in --out; 10 minutes if unset, and 0 makes none")
      .at_least(0)
      .unsaved();
  fields.add("average_weights", options.average_weights,
             "Validate and keep a running average of the weights");
  fields
      .add("hide_ids", options.hide_ids,
           "The share of ids that training treats as unseen, so that the model learns what to do with new "
           "ones")
      .at_least(0)
      .below(1);
  fields
      .add("warmup_steps", options.warmup_steps,
           "The first steps, over which sparse.learning_rate rises; by the data's size if unset")
      .at_least(0);
}

void describe(config::Fields& fields, SparseOptions& options) {
  fields.add("optimizer", options.optimizer, "How embedding rows are updated");
  detail::describe_hyperparameters(fields, options);
  fields.add("stochastic_rounding", options.stochastic_rounding, "Round fp16 and bf16 weights by chance");
  fields
      .add("prior", options.prior,
           "The pull of each row towards zero, per epoch; adapted to the data if unset")
      .at_least(0);
}

void describe(config::Fields& fields, DenseOptions& options) {
  fields.add("learning_rate", options.learning_rate, "Adam's step size for the dense layers").at_least(0);
  fields.add("weight_decay", options.weight_decay, "Decoupled decay of the dense layers").at_least(0);
}

// Monitors change no result, so a model does not keep their settings.
void describe(config::Fields& fields, StatsOptions& options) {
  fields.add("interval", options.interval, "Report each step whose number is a multiple of this")
      .at_least(1)
      .unsaved();
  fields.add("log", options.log, "Write the operator's stats to the log").unsaved();
  fields.add("jsonl", options.jsonl, "Write them to this file as JSON Lines").unsaved();
  fields.add("prometheus", options.prometheus, "Keep their totals in this file as Prometheus text").unsaved();
  fields.add("trace", options.trace, "Write them to this file as a Perfetto trace").unsaved();
}

void describe(config::Fields& fields, CaptureOptions& options) {
  fields.add("path", options.path, "The file to write, for `holdall bench`; empty means off").unsaved();
  fields.add("first_step", options.first_step, "The first step to take").at_least(1).unsaved();
  fields.add("steps", options.steps, "How many steps to take").at_least(1).unsaved();
  fields.add("every", options.every, "Take one step in this many").at_least(1).unsaved();
}

void describe(config::Fields& fields, MonitorOptions& options) {
  fields.nest("stats", options.stats);
  fields.nest("record", options.record);
  fields.nest("params", options.params);
}

// A model loads on any ranks, so it does not keep these.
void describe(config::Fields& fields, ShardingOptions& options) {
  fields.add("kind", options.kind, "How the tables are spread over the ranks").unsaved();
  fields.add("tables", options.tables, "Exceptions for single tables, each as TABLE=KIND").unsaved();
  fields
      .add("memory_limit", options.memory_limit,
           "The most bytes of tables and optimizer state on one rank; its share of the machine if unset")
      .at_least(1)
      .unsaved();
  fields.add("params", options.params, "A benchmark-parameters file with the traffic to plan for").unsaved();
}

void describe(config::Fields& fields, Settings& settings) {
  fields.nest("read", settings.read);
  fields.nest("data", settings.data);
  fields.add("columns", settings.columns,
             "[[columns]] entries, each with a name and any of kind, width and table");
  fields.nest("model", settings.model);
  fields.nest("train", settings.train);
  fields.nest("sparse", settings.sparse);
  fields.nest("dense", settings.dense);
  fields.nest("monitor", settings.monitor);
  fields.nest("sharding", settings.sharding);
  fields
      .add("device", settings.device,
           "Where the tables lie: cpu, cuda, opencl or xpu, perhaps with :N, or auto")
      .unsaved();
}

}  // namespace holdall
