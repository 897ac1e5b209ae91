#include "holdall/model/training/server_coordinator.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/atomic.h"
#include "holdall/io/checksum.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/storage/schema_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/servers/table_saves.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kDenseRowWidth = 512;
constexpr const char* kSparseTables = "sparse";
constexpr const char* kDenseTables = "dense";
constexpr SealedFormat kProgressFormat{"holdall-progress", 2};

std::string save_name(int epoch) { return fmt::format("epoch-{}", epoch); }

}  // namespace

ServerCrew::ServerCrew(rpc::Worker worker, const ServerJob& job)
    : worker_(std::move(worker)),
      rank_(worker_.get_worker_info().id),
      job_(job),
      saves_(job.files.out ? *job.files.out / kCheckpoints : ""),
      trainers_(worker_.workers().size() - job.settings.servers.count) {
  std::iota(trainers_.begin(), trainers_.end(), 0);
}

RemoteOptions ServerCrew::remote_options(std::string name) const {
  const ServerOptions& servers = job_.settings.servers;
  RemoteOptions options{.name = std::move(name),
                        .mode = servers.mode,
                        .staleness = servers.staleness,
                        .timeout = job_.settings.distributed.timeout};
  for (const rpc::WorkerInfo& server : std::span(worker_.workers()).last(servers.count))
    options.servers.push_back(server.name);
  return options;
}

ModelSetup ServerCrew::setup() {
  return {.make_tables = [this](const std::vector<Table>& tables, const Optimizer& optimizer,
                                const EmbeddingOptions& options) {
    RemoteEmbeddingTables remote(worker_, remote_options(kSparseTables), tables, optimizer, options);
    sparse_ = &RemoteOperator::of(remote);
    return EmbeddingOperator(std::move(remote));
  }};
}

void ServerCrew::open_dense_layers() {
  const std::size_t rows = (model_->parameters.size() + kDenseRowWidth - 1) / kDenseRowWidth;
  const DenseOptions& options = job_.settings.dense;
  const Table table{kDenseTables, static_cast<std::int64_t>(rows), kDenseRowWidth, Precision::fp32, 0};
  dense_ = std::make_unique<RemoteEmbeddingTables>(worker_, remote_options(kDenseTables), std::vector{table},
                                                   Optimizer{.kind = OptimizerKind::adam,
                                                             .learning_rate = options.learning_rate,
                                                             .weight_decay = options.weight_decay});
  dense_offsets_.resize(rows + 1);
  std::iota(dense_offsets_.begin(), dense_offsets_.end(), 0);
  dense_values_.resize(rows * kDenseRowWidth);
}

void ServerCrew::fetch(std::span<float> parameters) {
  dense_->forward({std::span(dense_offsets_).first(dense_offsets_.size() - 1), dense_offsets_}, dense_values_,
                  dense_lookup_);
  std::copy_n(dense_values_.begin(), parameters.size(), parameters.begin());
}

void ServerCrew::update(std::span<const float> gradient) {
  std::fill(std::ranges::copy(gradient, dense_values_.begin()).out, dense_values_.end(), 0.0F);
  dense_->backward(dense_lookup_, dense_values_);
  dense_->prefetch({std::span(dense_offsets_).first(dense_offsets_.size() - 1), dense_offsets_},
                   spare_lookup_);
}

std::vector<rpc::Value> ServerCrew::meet(rpc::Value own) {
  dense_->barrier();
  std::vector<int> remaining;
  std::vector<rpc::Value> values;
  for (auto& [its_rank, value] : sparse_->meet(std::move(own))) {
    remaining.push_back(its_rank);
    values.push_back(std::move(value));
  }
  for (const int before : std::exchange(trainers_, remaining)) {
    if (!leads() || std::ranges::count(remaining, before) != 0) continue;
    const std::string loss = WorkerState::of(worker_).loss_of(before);
    log(LogLevel::warning, (loss.empty() ? "lost " + worker_.workers()[before].name : loss) +
                               ". The others go on, and take over its rows with the next epoch");
  }
  return values;
}

rpc::Value ServerCrew::once(const std::function<rpc::Value()>& action) {
  meet();
  while (true) {
    for (const rpc::Value& value : meet(leads() ? rpc::List{action()} : rpc::Value())) {
      if (!value.is_none()) return value.as<rpc::List>().front();
    }
  }
}

void ServerCrew::check_folder_is_shared() const {
  dense().save("trial");
  const TableSaves trial(saves_, kDenseTables, "trial");
  const auto index = trial.read_index();
  std::error_code ignored;
  for (int server = 0; server < job_.settings.servers.count; ++server) {
    if (!index ||
        !std::filesystem::exists(trial.files(index->generation) / tensor_file(false, server), ignored))
      fail(
          "this trainer does not see what server{} writes in {}; all ranks need one --out, in a folder that "
          "they share",
          server, display(saves_));
  }
  dense().delete_save("trial");
}

bool ServerCrew::prepare_servers() {
  std::error_code ignored;
  if (!saves_.empty() && std::filesystem::exists(saves_ / kProgressFile, ignored)) return true;
  if (!saves_.empty()) {
    for (const char* name : {kSparseTables, kDenseTables})
      std::filesystem::remove_all(saves_ / name, ignored);
    check_folder_is_shared();
  }
  // If no training row uses row 0, it stays as it starts, and an unseen value should then add nothing.
  for (std::size_t table = 0; table < sparse_->tables.size(); ++table)
    sparse_->write_rows(table, 0, std::vector<float>(sparse_->tables[table].dim));
  std::ranges::copy(model_->parameters.span(), dense_values_.begin());
  dense_->write_rows(0, 0, dense_values_);
  return false;
}

std::optional<ResumedReading> ServerCrew::resumed_reading() {
  std::error_code ignored;
  if (saves_.empty() || !std::filesystem::exists(saves_ / kProgressFile, ignored)) return {};
  ResumedReading reading;
  naming_damage(saves_ / kProgressFile, [&] {
    const Json json = read_sealed(saves_ / kProgressFile, kProgressFormat);
    if (json.contains("schema")) reading.schema = schema_from_json(json["schema"]);
  });
  return reading;
}

void ServerCrew::begin(ModelState& model, const TrainingData& data, RunProgress& progress) {
  model_ = &model;
  open_dense_layers();
  Json identity;
  identity_.emplace(model, data.train, data.valid).write(identity);
  const std::string own = text_checksum(identity.dump());
  const std::vector<rpc::Value> all = meet(own);
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (all[index].as<std::string>() != own)
      fail("trainer{} has other rows or settings than this trainer", trainers_[index]);
  }
  model.report.profile.ranks = static_cast<int>(worker_.workers().size());
  if (leads()) {
    const ServerOptions& servers = job_.settings.servers;
    log(LogLevel::info,
        fmt::format("{} trainer(s) and {} parameter server(s) on {}, in the mode {}", trainers_.size(),
                    servers.count, name_of(servers.backend), name_of(servers.mode)));
  }
  if (!once([&] { return prepare_servers(); }).as<bool>()) return;
  naming_damage(saves_ / kProgressFile, [&] {
    const Json json = read_sealed(saves_ / kProgressFile, kProgressFormat);
    identity_->check(json, saves_);
    take_over_report(model.report, report_from_json(json.at("report")));
    progress = {json.at("prior"), json.at("last_real_gain")};
  });
  saved_epochs_ = {model.report.best_epoch, static_cast<int>(model.report.epochs.size())};
  load(saved_epochs_.back(), true);
  if (leads()) log(LogLevel::info, fmt::format("resuming after epoch {}", saved_epochs_.back()));
}

BatchShare ServerCrew::share() const {
  return {static_cast<std::size_t>(std::ranges::find(trainers_, rank_) - trainers_.begin()), trainers_.size(),
          job_.settings.servers.mode == UpdateMode::async};
}

void ServerCrew::end_steps(StepResult& total) {
  const std::vector<rpc::Value> sums = meet(rpc::List{total.weight, total.loss});
  total.weight = total.loss = 0;
  for (const rpc::Value& its : sums) {
    total.weight += its.as<rpc::List>().at(0).as<double>();
    total.loss += its.as<rpc::List>().at(1).as<double>();
  }
  fetch(model_->parameters.span());
}

// Machines may round differently, and all must stop after the same epoch.
void ServerCrew::agree_on(Metrics& metrics) {
  const rpc::List first = meet(rpc::List{metrics.auc, metrics.logloss, metrics.rmse}).front().as<rpc::List>();
  metrics.auc = first.at(0).as<double>();
  metrics.logloss = first.at(1).as<double>();
  metrics.rmse = first.at(2).as<double>();
}

void ServerCrew::load(int epoch, bool with_state) {
  once([&] {
    if (!sparse_->load(save_name(epoch), with_state) || !dense().load(save_name(epoch), with_state))
      fail("the servers no longer have their save of epoch {}", epoch);
    return rpc::Value();
  });
  fetch(model_->parameters.span());
}

void ServerCrew::restore_best(bool with_state) { load(model_->report.best_epoch, with_state); }

void ServerCrew::end_epoch(const RunProgress& progress) {
  const TrainReport& report = model_->report;
  const int epoch = static_cast<int>(report.epochs.size());
  if (!std::exchange(keeps_epoch_, false) && saves_.empty()) return;
  const std::vector<int> before = std::exchange(saved_epochs_, {report.best_epoch, epoch});
  once([&] {
    for (RemoteOperator* tables : {sparse_, &dense()}) tables->save(save_name(epoch));
    Json json = {
        {"prior", progress.prior}, {"last_real_gain", progress.last_real_gain}, {"report", to_json(report)}};
    json["report"]["profile"] = to_json(report.profile);
    json["schema"] = to_json(model_->encoder.schema);
    identity_->write(json);
    if (!saves_.empty()) write_atomically(saves_ / kProgressFile, sealed_text(json, kProgressFormat));
    for (const int old : before) {
      if (old == report.best_epoch) continue;
      for (RemoteOperator* tables : {sparse_, &dense()}) tables->delete_save(save_name(old));
    }
    return rpc::Value();
  });
}

bool ServerCrew::are_weights_finite() {
  return once([&] { return sparse_->are_weights_finite() && dense().are_weights_finite(); }).as<bool>();
}

void ServerCrew::write_final_model() const {
  const int servers = job_.settings.servers.count;
  if (auto& adam = model_->dense_optimizer) {
    std::vector<float> values(dense_values_.size());
    for (std::size_t slot = 0; slot < adam->moments.size(); ++slot) {
      dense().read_rows(0, 1 + slot, 0, values);
      std::copy_n(values.begin(), adam->moments[slot].size(), adam->moments[slot].data());
    }
    adam->steps = dense_->step();
  }
  model_->placements.clear();
  for (const Table& table : sparse_->tables) model_->placements.push_back(placement_on(servers, table));
  const TableSaves best(saves_, kSparseTables, save_name(model_->report.best_epoch));
  const auto index = best.read_index();
  if (!index) fail("the save of the best epoch is no longer in {}", display(saves_));
  write_model_from_shards(*model_, job_.files.out.value_or(""), best.files(index->generation), servers);
}

void ServerCrew::finish() {
  if (!saves_.empty()) {
    once([&] {
      // The model takes the saves' place, which a leader that was then lost may have seen to.
      if (std::filesystem::exists(saves_)) write_final_model();
      return rpc::Value();
    });
  }
  once([&] {
    for (const std::string& server : remote_options("").servers)
      worker_.rpc_sync(server, std::string(kJobSucceeded));
    return rpc::Value();
  });
  dense_->close();
  sparse_->close("");
}

}  // namespace holdall::detail
