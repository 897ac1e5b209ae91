#include "holdall/distributed/init.h"

#include "holdall/base/fail.h"
#include "holdall/base/local_ranks.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/config/fields.h"
#include "holdall/distributed/backends.h"
#include "holdall/distributed/group_state.h"
#include "holdall/distributed/plugin.h"
#include "holdall/distributed/rendezvous/rendezvous.h"

namespace holdall {
namespace {

using distributed::GroupOptions;

std::string choose_backend(const GroupOptions& options) {
  if (options.backend != "auto") return options.backend;
  if (options.world_size) return *options.world_size == 1 ? "local" : "gloo";
  const auto launched = detail::launched_rank();
  if (launched && !launched->world_size)
    log(LogLevel::warning,
        "the launcher gives a rank and no world size, so this process works alone; set "
        "distributed.world_size to join the others");
  if (!launched || launched->world_size.value_or(1) == 1) return "local";
  // Another MPI's launcher would start each rank as a job of its own.
  const bool is_of_mpi = launched->launcher == "openmpi" || launched->launcher == "mpich";
  return is_of_mpi && launched->launcher == detail::mpi_launcher() ? "mpi" : "gloo";
}

}  // namespace

distributed::BackendRequest detail::request_for(const GroupOptions& options) {
  // The threads of a local job have nothing to do with the ranks of the process.
  const auto launched = options.backend == "local" ? std::nullopt : detail::launched_rank();
  distributed::BackendRequest request{
      .rank = options.rank.value_or(launched ? launched->rank : -1),
      .size = options.world_size.value_or(launched ? launched->world_size.value_or(-1) : -1),
      .timeout = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(options.timeout)),
      .init_method = options.init_method};
  if (request.size == 1 && request.rank < 0) request.rank = 0;
  if (request.size > 0 && request.rank >= request.size)
    detail::fail("the rank is {}, but the world size is only {}", request.rank, request.size);
  request.meet = [request, address = options.address] {
    return detail::meet(request, address, token_from_environment());
  };
  return request;
}

// A model does not depend on how its job was connected, so none of these is saved with one.
void distributed::describe(config::Fields& fields, GroupOptions& options) {
  fields
      .add("backend", options.backend, "How ranks communicate: auto, gloo, mpi, nccl, or local to stay alone")
      .unsaved();
  fields
      .add("init_method", options.init_method, "Where the ranks meet: env://, tcp://HOST:PORT or file://PATH")
      .unsaved();
  fields.add("timeout", options.timeout, "Seconds that a rank waits for another before the job fails")
      .above(0)
      .at_most(1e8)
      .unsaved();
  fields.add("buffer_bytes", options.buffer_bytes, "The most that a rank holds of messages that came early")
      .at_least(0)
      .unsaved();
  fields.add("rank", options.rank, "This process's rank; the launcher's if unset").at_least(0).unsaved();
  fields.add("world_size", options.world_size, "The number of ranks; the launcher's if unset")
      .at_least(1)
      .at_most(65536)
      .unsaved();
  fields
      .add("address", options.address, "Where the others reach this rank; if empty, where it reached rank 0")
      .unsaved();
}

std::optional<ProcessRank> detail::launched_rank() {
  ProcessRank rank = rank_from_environment();
  if (rank.launcher.empty() || (rank.launcher == "slurm" && !is_slurm_task())) return {};
  return rank;
}

distributed::ProcessGroup detail::init_process_group(const GroupOptions& options,
                                                     const distributed::BackendFactory& factory,
                                                     bool survives_losses) {
  config::validate(options);
  const distributed::BackendRequest request = request_for(options);
  std::unique_ptr<distributed::Transport> transport;
  try {
    transport = factory(request);
  } catch (const std::invalid_argument& error) {
    fail("{}", error.what());
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail<PeerError>("the {} back end cannot connect the ranks: {}", options.backend, printable(error.what()));
  }
  auto progress = std::make_shared<ProgressEngine>(std::move(transport), request.timeout,
                                                   options.buffer_bytes, survives_losses);
  if (progress->size() > 1 && options.backend != "local") set_log_rank(progress->rank());
  distributed::ProcessGroup world =
      GroupState::world(progress, make_backend(options.backend), transport_of(options.backend));
  GroupState::of(world).backend->connect(world);
  return world;
}

distributed::ProcessGroup distributed::init_process_group(const GroupOptions& options) {
  GroupOptions chosen = options;
  chosen.backend = choose_backend(options);
  return detail::init_process_group(chosen, detail::find_backend(chosen.backend));
}

}  // namespace holdall
