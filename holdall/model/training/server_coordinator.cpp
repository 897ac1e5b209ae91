#include "holdall/model/training/server_coordinator.h"

#include <algorithm>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/model/storage/dense_table.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/rpc/worker_state.h"

namespace holdall::detail {
namespace {

// A meeting after each step would take a good part of the time.
constexpr std::int64_t kStepsBetweenWishes = 32;

}  // namespace

ServerCoordinator::ServerCoordinator(rpc::Worker worker, const ServerOptions& options,
                                     const DenseOptions& dense, double timeout)
    : worker_(std::move(worker)),
      options_(options),
      dense_options_(dense),
      timeout_(timeout),
      trainers_(worker_.workers().size() - options.count),
      groups_(worker_),
      meeting_place_(worker_, remote_options("meetings"), {Table{"meetings", 1, 1}}) {
  std::iota(trainers_.begin(), trainers_.end(), 0);
}

RemoteOptions ServerCoordinator::remote_options(std::string name) const {
  RemoteOptions remote{
      .name = std::move(name), .mode = options_.mode, .staleness = options_.staleness, .timeout = timeout_};
  for (const rpc::WorkerInfo& server : std::span(worker_.workers()).last(options_.count))
    remote.servers.push_back(server.name);
  return remote;
}

std::vector<rpc::Value> ServerCoordinator::meet(rpc::Value own) {
  if (dense_) dense_->barrier();
  std::vector<int> remaining;
  std::vector<rpc::Value> values;
  RemoteOperator& place = sparse_ != nullptr ? *sparse_ : RemoteOperator::of(meeting_place_);
  for (auto& [its_rank, value] : place.meet(std::move(own))) {
    remaining.push_back(its_rank);
    values.push_back(std::move(value));
  }
  for (const int before : std::exchange(trainers_, remaining)) {
    if (!leads() || std::ranges::count(remaining, before) != 0) continue;
    const std::string loss = WorkerState::of(worker_).loss_of(before);
    log(LogLevel::warning, (loss.empty() ? "lost " + worker_.workers()[before].name : loss) +
                               ". The others go on, and take over its rows" +
                               (model_ != nullptr ? " with the next epoch" : ""));
  }
  return values;
}

distributed::ProcessGroup ServerCoordinator::open_readers() {
  meet();
  return groups_.open(trainers_, timeout_);
}

bool ServerCoordinator::read_together(const distributed::ProcessGroup& readers,
                                      const std::function<void()>& stage) {
  std::exception_ptr failure;
  try {
    or_abort(readers, stage);
  } catch (const PeerError&) {
    if (options_.mode == UpdateMode::sync) throw;
    failure = std::current_exception();
  }
  const std::vector<rpc::Value> all = meet(failure == nullptr);
  if (std::ssize(all) < readers.size()) return false;
  if (failure) std::rethrow_exception(failure);
  return true;
}

// Each trainer scores all held-out rows. In async, any may have to take over another's rows, or the lead.
void ServerCoordinator::share_data(const Ranks& readers, TrainingData& data,
                                   const std::string& temp_dir) const {
  for (HeldOut* rows : {&data.held_out, data.held_out_at_start ? &*data.held_out_at_start : nullptr}) {
    if (rows == nullptr) continue;
    for (ExampleStore* store : {&rows->valid, &rows->earlier, &rows->test})
      store->replicate(readers, temp_dir);
  }
  if (options_.mode == UpdateMode::sync) return;
  data.train.replicate(readers, temp_dir);
  readers.broadcast(data.vocabulary_file, temp_dir);
  for (const std::string_view name : {kIdFile, kAdmissionFile, kWaitingFile, kHeldBackFile}) {
    std::optional<File> file;
    if (auto own = data.auxiliary_files.extract(name)) file = std::move(own.mapped());
    readers.broadcast(file, temp_dir);
    if (file) data.auxiliary_files.emplace(name, std::move(*file));
  }
}

std::string ServerCoordinator::once(const Action& action) {
  meet();
  while (true) {
    for (const rpc::Value& value : meet(leads() ? rpc::Value(action()) : rpc::Value())) {
      if (!value.is_none()) return value.as<std::string>();
    }
  }
}

void ServerCoordinator::agree(const std::string& what, const std::string& text) {
  const std::vector<rpc::Value> all = meet(text);
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (all[index].as<std::string>() != text)
      fail("trainer{} and this trainer differ in {}", trainers_[index], what);
  }
}

void ServerCoordinator::take_folder(const std::filesystem::path& folder) {
  FolderLock::check_is_seen(folder);
}

void ServerCoordinator::place(TableSetup& setup) {
  setup.make_tables = [this](const std::vector<Table>& tables, const Optimizer& optimizer,
                             const EmbeddingOptions& options) {
    RemoteEmbeddingTables remote(worker_, remote_options("sparse"), tables, optimizer, options);
    sparse_ = &RemoteOperator::of(remote);
    return EmbeddingOperator(std::move(remote));
  };
}

void ServerCoordinator::attach(const ModelParts& model) {
  model_ = &model;
  InferenceModel& inference = model.inference;
  inference.servers = options_.count;
  for (const Table& table : sparse_->tables)
    inference.placements.push_back(placement_on(options_.count, table));
  model.report.profile.ranks = static_cast<int>(worker_.workers().size());

  const Table table = dense_table(inference.parameters.size());
  dense_ = std::make_unique<RemoteEmbeddingTables>(worker_, remote_options(table.name), std::vector{table},
                                                   Optimizer{.kind = OptimizerKind::adam,
                                                             .learning_rate = dense_options_.learning_rate,
                                                             .weight_decay = dense_options_.weight_decay});
  dense_offsets_.resize(table.rows + 1);
  std::iota(dense_offsets_.begin(), dense_offsets_.end(), 0);
  dense_values_.resize(table.rows * table.dim);
  once([&] {
    write_dense_table(model, *dense_);
    log(LogLevel::info,
        fmt::format("{} trainer(s) and {} parameter server(s) on {}, in the mode {}", trainers_.size(),
                    options_.count, name_of(options_.backend), name_of(options_.mode)));
    return "";
  });
}

std::string ServerCoordinator::with_model(ModelAccess access, const Action& action) {
  std::string result = once([&] {
    read_dense_table(*dense_, *model_);
    std::string its = action();
    if (access == ModelAccess::read) return its;
    write_dense_table(*model_, *dense_);
    for (const RemoteOperator* tables : {sparse_, &RemoteOperator::of(*dense_)}) tables->publish_step();
    return its;
  });
  if (access == ModelAccess::change) fetch(model_->inference.parameters.span());
  return result;
}

Batch ServerCoordinator::all_dense_rows() const {
  return {std::span(dense_offsets_).first(dense_offsets_.size() - 1), dense_offsets_};
}

void ServerCoordinator::fetch(std::span<float> parameters) {
  dense_->forward(all_dense_rows(), dense_values_, dense_lookup_);
  std::copy_n(dense_values_.begin(), parameters.size(), parameters.begin());
}

void ServerCoordinator::update(std::span<const float> gradient) {
  std::fill(std::ranges::copy(gradient, dense_values_.begin()).out, dense_values_.end(), 0.0F);
  dense_->backward(dense_lookup_, dense_values_);
  dense_->prefetch(all_dense_rows(), spare_lookup_);
}

BatchShare ServerCoordinator::share() const {
  // In sync, a trainer holds only its own examples.
  if (options_.mode == UpdateMode::sync) return {};
  return {static_cast<std::size_t>(std::ranges::find(trainers_, rank()) - trainers_.begin()),
          trainers_.size()};
}

void ServerCoordinator::join(StepSums& sums) {
  const std::vector<rpc::Value> all = meet(rpc::List{sums.weight, sums.loss});
  sums.weight = sums.loss = 0;
  for (const rpc::Value& its : all) {
    sums.weight += its.as<rpc::List>().at(0).as<double>();
    sums.loss += its.as<rpc::List>().at(1).as<double>();
  }
  fetch(model_->inference.parameters.span());
}

// Machines may round differently, and all must stop after the same epoch.
void ServerCoordinator::agree_on(Metrics& metrics) {
  rpc::List own;
  for (const Metrics& its : metrics.by_label()) own.insert(own.end(), {its.auc, its.logloss, its.rmse});
  const rpc::List first = meet(std::move(own)).front().as<rpc::List>();
  std::size_t next = 0;
  for (Metrics& its : metrics.by_label()) {
    for (double* value : {&its.auc, &its.logloss, &its.rmse}) *value = first.at(next++).as<double>();
  }
}

Pause ServerCoordinator::agree_on(Pause own) {
  bool all_must_stop = own == Pause::stop && options_.mode == UpdateMode::sync;
  for (const std::string& server : leads() ? remote_options("").servers : std::vector<std::string>())
    all_must_stop |= worker_.rpc_sync(server, std::string(kWantsToStop)).as<bool>();
  const Pause for_all = all_must_stop ? Pause::stop : std::min(own, Pause::checkpoint);
  Pause strongest = own;
  for (const rpc::Value& wish : meet(static_cast<int>(for_all)))
    strongest = std::max(strongest, static_cast<Pause>(wish.as<int>()));
  return strongest;
}

Pause ServerCoordinator::pause_after(std::int64_t step, Pause result) {
  return step % kStepsBetweenWishes == 0 ? agree_on(result) : Pause::none;
}

void ServerCoordinator::keep_as_best() {
  once([&] {
    for (const RemoteOperator* tables : {sparse_, &RemoteOperator::of(*dense_)}) tables->take_snapshot();
    return "";
  });
}

void ServerCoordinator::restore_best(bool with_state) {
  once([&] {
    for (const RemoteOperator* tables : {sparse_, &RemoteOperator::of(*dense_)})
      tables->restore_snapshot(with_state);
    return "";
  });
  fetch(model_->inference.parameters.span());
}

void ServerCoordinator::finish() {
  once([&] {
    for (const std::string& server : remote_options("").servers)
      worker_.rpc_sync(server, std::string(kJobSucceeded));
    return "";
  });
  if (dense_) dense_->close();
  if (sparse_ != nullptr) sparse_->close("");
  meeting_place_.close();
}

}  // namespace holdall::detail
