#include "holdall/model/server_training.h"

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/init.h"
#include "holdall/io/temporary_folder.h"
#include "holdall/model/defaults.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/training/epochs.h"
#include "holdall/model/training/monitors.h"
#include "holdall/model/training/server_coordinator.h"
#include "holdall/rpc/worker_state.h"
#include "holdall/sharding/parameter_server.h"

namespace holdall::detail {
namespace {

// Each thread that updates rows brings a team of its own.
constexpr int kServerThreads = 4;
// A rank that left with an error has said what is to be done.
constexpr std::string_view kFailed = "it failed: ";

bool has_saves(const ServerJob& job, std::string_view file = kProgressFile) {
  std::error_code ignored;
  return job.files.out && std::filesystem::exists(*job.files.out / kCheckpoints / file, ignored);
}

void check_job(const ServerJob& job) {
  const ProgramSettings& settings = job.settings;
  check_settings(settings);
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
  if (job.files.init_from)
    fail("--init-from does not work with parameter servers; train on ranks without them");
  if (settings.train.checkpoint_every)
    fail("parameter servers save after each epoch, so train.checkpoint_every does not apply");
  if (!job.files.out) {
    if (job.files.resumes) fail("--resume needs --out, the folder with the run's checkpoint");
    return;
  }
  const std::string checkpoints = display(*job.files.out / kCheckpoints);
  if (has_saves(job, kRunFile))
    fail(
        "{} holds an interrupted run without parameter servers; resume it without them, or delete that "
        "folder",
        checkpoints);
  if (!job.files.resumes && has_saves(job))
    fail("{} holds an interrupted run; add --resume to go on with it, or delete that folder to start anew",
         checkpoints);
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
  // Without a model's folder, the best epoch waits here.
  std::optional<TemporaryFolder> temporary;
  const auto& out = job.files.out;
  const std::filesystem::path saves =
      out ? *out / kCheckpoints : temporary.emplace(job.settings.data.temp_dir, "holdall-saves-").path();
  // The job cannot outlive a server, as it may a trainer.
  std::optional<RunLock> lock;
  if (out && worker.get_worker_info().name == "server0") lock.emplace(*out);
  const ParameterServer server(worker, saves);
  std::atomic<bool> has_succeeded = false;
  worker.functions().expose(std::string(kJobSucceeded), [&] { has_succeeded = true; });
  try {
    worker.shutdown(true, 0);
  } catch (const PeerError&) {
    if (!has_succeeded) throw;
  }
}

std::optional<TrainReport> train_job(const rpc::Worker& worker, const ServerJob& job,
                                     TrainHandlers handlers) {
  // Any trainer may come to write it.
  if (job.files.out) {
    check_can_write_model(*job.files.out, {}, starting_writer(*job.files.out));
    check_monitor_paths(job.settings.monitor, *job.files.out);
  }
  ServerCrew crew(worker, job);
  if (handlers.epoch) {
    handlers.epoch = [&crew, report = handlers.epoch](const EpochReport& epoch) {
      if (crew.leads()) report(epoch);
    };
  }
  const std::shared_ptr<ModelState> model =
      run_training(crew, job.files, inputs_of(job.files), job.settings, handlers);
  crew.finish();
  return crew.leads() ? std::optional(model->report) : std::nullopt;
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

std::optional<TrainReport> run_server_job(const ServerJob& job, const TrainHandlers& handlers) {
  set_log_rank(own_rank(job));
  check_job(job);
  const rpc::Worker worker = join_workers(job);
  std::optional<TrainReport> report;
  try {
    if (worker.get_worker_info().name.starts_with("server")) {
      serve_job(worker, job);
      return {};
    }
    report = train_job(worker, job, handlers);
  } catch (const std::exception& error) {
    WorkerState::of(worker).close(fmt::format("{}{:.1000}", kFailed, printable(error.what())));
    if (dynamic_cast<const PeerError*>(&error) == nullptr || !has_saves(job) ||
        std::string_view(error.what()).find(kFailed) != std::string_view::npos)
      throw;
    fail<PeerError>("{}. To go on from the last finished epoch, start the job again with --resume",
                    error.what());
  }
  try {
    worker.shutdown(true, job.settings.distributed.timeout);
  } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): the model is done, and each loss was logged
  }
  return report;
}

}  // namespace holdall::detail
