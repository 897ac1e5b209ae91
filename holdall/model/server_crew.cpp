#include "holdall/model/server_crew.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/atomic.h"
#include "holdall/io/checksum.h"
#include "holdall/model/folder_guard.h"
#include "holdall/model/model_folder.h"
#include "holdall/model/schema_json.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/servers/table_saves.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kDenseRowWidth = 512;
constexpr const char* kSparseTables = "sparse";
constexpr const char* kDenseTables = "dense";
constexpr std::string_view kProgressFormat = "holdall-progress";
constexpr int kProgressVersion = 1;

std::string save_name(int epoch) { return fmt::format("epoch-{}", epoch); }

std::string checksum_of_rows(const ExampleStore& rows) {
  ExampleStream examples(rows);
  std::vector<std::uint32_t> words;
  return checksum_of_pieces([&] {
    words.clear();
    for (const std::uint32_t* example : examples.next(kPredictionBatch))
      words.insert(words.end(), example, example + *example);
    return std::as_bytes(std::span(words));
  });
}

// Compared by value, so that a release with more settings resumes an older one's run. A resumed run may stop
// sooner or later than the first would have.
void check_same_settings(const std::string& saved_toml, const Settings& settings,
                         const std::filesystem::path& saves) {
  config::Config<Settings> saved;
  saved.load(saved_toml, saves / kProgressFile);
  for (const config::Entry& entry : config::Config<Settings>(settings).entries()) {
    if (!entry.saved || entry.key == "train.epochs" || entry.key == "train.patience") continue;
    if (const config::Value before = saved.get(entry.key); before != entry.value)
      fail("the run in {} had {} = {}, and this one has {}; delete that folder to start anew", display(saves),
           entry.key, printable(before.to_toml()), printable(entry.value.to_toml()));
  }
}

}  // namespace

std::filesystem::path saves_folder(const std::filesystem::path& out) {
  const std::filesystem::path normal = std::filesystem::absolute(out).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).string() + ".saves";
}

ServerCrew::ServerCrew(rpc::Worker worker, const ServerJob& job)
    : worker_(std::move(worker)),
      rank_(worker_.get_worker_info().id),
      job_(job),
      saves_(job.out.empty() ? "" : saves_folder(job.out)),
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

std::string ServerCrew::prepare_servers() {
  std::error_code ignored;
  const bool has_progress = !saves_.empty() && std::filesystem::exists(saves_ / kProgressFile, ignored);
  if (has_progress) return read_text(saves_ / kProgressFile, kMaxTextBytes);
  if (!saves_.empty()) {
    delete_saves();
    check_folder_is_shared();
  }
  // If no training row uses row 0, it stays as it starts, and an unseen value should then add nothing.
  for (std::size_t table = 0; table < sparse_->tables.size(); ++table)
    sparse_->write_rows(table, 0, std::vector<float>(sparse_->tables[table].dim));
  std::ranges::copy(model_->parameters.span(), dense_values_.begin());
  dense_->write_rows(0, 0, dense_values_);
  return "";
}

void ServerCrew::begin(ModelState& model, const TrainingData& data, const ExampleStore& valid,
                       RunProgress& progress) {
  model_ = &model;
  open_dense_layers();
  rows_checksum_ = checksum_of_rows(data.train);
  valid_checksum_ = checksum_of_rows(valid);
  const std::string settings = config::Config<Settings>(model.settings).save();
  const std::string own = rows_checksum_ + valid_checksum_ + checksum(std::as_bytes(std::span(settings)));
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
  const std::string saved = once([&] { return rpc::Bytes{prepare_servers()}; }).as<rpc::Bytes>().data;
  if (saved.empty()) return;
  try {
    const Json json = Json::parse(saved, [](int depth, Json::parse_event_t, Json&) { return depth < 16; });
    if (json.at("format") != kProgressFormat || json.at("version") != kProgressVersion)
      fail("{} is in a format that this release does not read", display(saves_ / kProgressFile));
    check_same_settings(json.at("settings"), model.settings, saves_);
    if (json.at("rows") != rows_checksum_)
      fail("the run in {} had other training rows; delete that folder to start anew", display(saves_));
    if (json.at("valid_rows") != valid_checksum_)
      fail("the run in {} had other validation rows; delete that folder to start anew", display(saves_));
    model.report = report_from_json(json.at("report"));
    progress = {json.at("prior"), json.at("last_real_gain")};
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", display(saves_ / kProgressFile), printable(error.what()));
  }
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
    Json json = {{"format", kProgressFormat},
                 {"version", kProgressVersion},
                 {"settings", config::Config<Settings>(model_->settings).save()},
                 {"rows", rows_checksum_},
                 {"valid_rows", valid_checksum_},
                 {"prior", progress.prior},
                 {"last_real_gain", progress.last_real_gain},
                 {"report", to_json(report)}};
    json["report"]["profile"] = to_json(report.profile);
    if (!saves_.empty()) write_atomically(saves_ / kProgressFile, json.dump(2) + '\n');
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

void ServerCrew::delete_saves() const {
  std::error_code ignored;
  std::filesystem::remove(saves_ / kProgressFile, ignored);
  for (const char* name : {kSparseTables, kDenseTables}) {
    // The folder may be a user's own, so only what has the name of a save goes.
    for (const auto& entry : std::filesystem::directory_iterator(saves_ / name, ignored)) {
      const std::string file = entry.path().filename();
      if (file.starts_with("trial.") || (file.starts_with("epoch-") && file.find('.') != std::string::npos))
        std::filesystem::remove_all(entry.path(), ignored);
    }
    std::filesystem::remove(saves_ / name, ignored);
  }
  std::filesystem::remove(saves_, ignored);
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
  write_model_from_shards(*model_, job_.out, best.files(index->generation), servers);
}

void ServerCrew::finish() {
  if (!saves_.empty()) {
    once([&] {
      write_final_model();
      return rpc::Value();
    });
  }
  once([&] {
    if (!saves_.empty()) delete_saves();
    for (const std::string& server : remote_options("").servers)
      worker_.rpc_sync(server, std::string(kJobSucceeded));
    return rpc::Value();
  });
  dense_->close();
  sparse_->close("");
}

}  // namespace holdall::detail
