#include "holdall/model/server_training.h"

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/init.h"
#include "holdall/io/stop_signals.h"
#include "holdall/model/defaults.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/training/server_coordinator.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/parameter_server.h"

namespace holdall::detail {
namespace {

// Each thread that updates rows brings a team of its own.
constexpr int kServerThreads = 4;
// A rank that left with an error has said what is to be done.
constexpr std::string_view kFailed = "it failed: ";

void check_job(const ServerJob& job) {
  const ProgramSettings& settings = job.settings;
  check_settings(settings);
  if (is_recommender(settings.model.kind))
    fail("a recommender trains on ranks, and not with parameter servers; leave out servers.count");
  require_cpu(settings.device, "training with parameter servers");
  if (settings.sharding != ShardingOptions{})
    fail("parameter servers hold every table by row, so the sharding settings do not apply");
  if (settings.distributed.backend != "auto" ||
      settings.distributed.buffer_bytes != distributed::GroupOptions{}.buffer_bytes)
    fail(
        "with parameter servers, servers.backend takes the place of distributed.backend and "
        "distributed.buffer_bytes");
  if (settings.servers.staleness.value_or(0) != 0 && settings.servers.mode == UpdateMode::sync)
    fail("servers.staleness needs servers.mode=async");
  if (settings.security != rpc::Security() && settings.servers.backend != ServerBackend::grpc)
    fail("the security settings need servers.backend=grpc; a process group trusts its network");
  check_needs_folder(job.request);
}

rpc::Worker join_workers(const ServerJob& job) {
  const ProgramSettings& settings = job.settings;
  const int rank = own_rank(job);
  const int size = request_for(settings.distributed).size;
  const int trainers = size - settings.servers.count;
  const rpc::AgentOptions options{.init_method = settings.distributed.init_method,
                                  .num_worker_threads = kServerThreads,
                                  .join_timeout = settings.distributed.timeout,
                                  .peer_timeout = settings.servers.peer_timeout,
                                  .address = settings.distributed.address,
                                  .security = settings.security};
  return rpc::Worker(
      rank < trainers ? fmt::format("trainer{}", rank) : fmt::format("server{}", rank - trainers),
      settings.servers.backend == ServerBackend::grpc ? rpc::BackendType::GRPC
                                                      : rpc::BackendType::PROCESS_GROUP,
      rank, size, options);
}

void serve_job(const rpc::Worker& worker, const ServerJob& job) {
  // The trainers ask, and save first.
  if (job.request.files.out && job.settings.train.checkpoint_every != 0) StopSignals::defer();
  worker.functions().expose(std::string(kWantsToStop), [] { return StopSignals::has_come(); });
  std::atomic<bool> has_succeeded = false;
  worker.functions().expose(std::string(kJobSucceeded), [&] { has_succeeded = true; });
  // The best epoch waits in that folder.
  const ParameterServer server(worker, job.settings.data.temp_dir);
  try {
    worker.shutdown(true, 0);
  } catch (const PeerError&) {
    if (!has_succeeded) throw;
  }
}

std::optional<TrainReport> train_job(const rpc::Worker& worker, const ServerJob& job) {
  ServerCoordinator coordinator(worker, job.settings.servers, job.settings.dense,
                                job.settings.distributed.timeout);
  RunRequest request = job.request;
  request.handlers.epoch = [&](const EpochReport& epoch) {
    if (coordinator.leads() && job.request.handlers.epoch) job.request.handlers.epoch(epoch);
  };
  const RunOutcome outcome = run_training(coordinator, request);
  coordinator.finish();
  return coordinator.leads() ? std::optional(outcome.report) : std::nullopt;
}

}  // namespace

int own_rank(const ServerJob& job) {
  const distributed::BackendRequest request = request_for(job.settings.distributed);
  const int servers = job.settings.servers.count;
  if (request.size <= servers || request.rank < 0)
    fail(
        "servers.count is {}, so the job needs at least {} ranks, and it has {}; start it with `holdall "
        "launch -n {} -- holdall train ...`",
        servers, servers + 1, std::max(request.size, 1), servers + 1);
  return request.rank;
}

std::optional<TrainReport> run_server_job(const ServerJob& job) {
  set_log_rank(own_rank(job));
  check_job(job);
  const std::optional<std::filesystem::path>& folder = job.request.files.out;
  // The first server has the lock before any trainer looks, and tells them if it cannot get it.
  std::optional<FolderLock> lock;
  std::exception_ptr refusal;
  try {
    if (folder && own_rank(job) == request_for(job.settings.distributed).size - job.settings.servers.count)
      lock.emplace(*folder, LockHolder::run);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  const rpc::Worker worker = join_workers(job);
  std::optional<TrainReport> report;
  try {
    if (refusal) std::rethrow_exception(refusal);
    if (worker.get_worker_info().name.starts_with("server")) {
      serve_job(worker, job);
      if (lock) lock->begin_writing();
      return {};
    }
    report = train_job(worker, job);
  } catch (const std::exception& error) {
    WorkerState::of(worker).close(fmt::format("{}{:.1000}", kFailed, printable(error.what())));
    if (dynamic_cast<const PeerError*>(&error) == nullptr || !folder ||
        !CheckpointStore(*folder).holds_checkpoint() ||
        std::string_view(error.what()).find(kFailed) != std::string_view::npos)
      throw;
    fail<PeerError>("{}. To go on from the last checkpoint, start the job again with --resume", error.what());
  }
  try {
    worker.shutdown(true, job.settings.distributed.timeout);
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): the model is done, and each loss was logged
  }
  return report;
}

}  // namespace holdall::detail
