// NCCL for ranks that are threads of one process. Calls that do not match crash, where NCCL would hang.
#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "tests/simulated_cuda/simulation.h"

using namespace holdall::simulation;

namespace {

struct Packet {
  int kind = 0;
  std::vector<char> bytes;
};

struct Clique {
  std::multiset<int> devices;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<Packet>> packets;
};

struct Call {
  int kind = 0;
  const void* from = nullptr;
  void* to = nullptr;
  std::size_t count = 0;
  ncclDataType_t type{};
  ncclRedOp_t op{};
  std::vector<int> receivers;
  std::vector<int> senders;
};

std::atomic<int> destroyed_communicators = 0;
std::mutex network;
std::condition_variable traffic;
std::map<std::string, std::shared_ptr<Clique>> cliques;

std::size_t bytes_in(const Call& call) {
  if (call.type != ncclUint8 && call.type != ncclInt32 && call.type != ncclFloat32)
    crash("this dtype is not simulated");
  return call.count * (call.type == ncclUint8 ? 1 : 4);
}

template <class T>
void combine(const Call& call, const Packet& packet, bool is_last) {
  auto* sums = static_cast<T*>(on_device(call.to));
  for (std::size_t i = 0; i < call.count; ++i) {
    T value{};
    std::memcpy(&value, &packet.bytes[i * sizeof value], sizeof value);
    sums[i] = call.op == ncclMin    ? std::min(sums[i], value)
              : call.op == ncclMax  ? std::max(sums[i], value)
              : call.op == ncclProd ? sums[i] * value
                                    : sums[i] + value;
    if (is_last && call.op == ncclAvg) sums[i] /= call.senders.size();
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  std::shared_ptr<Clique> clique;
  int rank = 0;
  int size = 0;
  bool is_aborted = false;
  bool is_finalized = false;
  int running = 0;

  std::vector<int> everyone() const {
    std::vector<int> ranks;
    while (std::ssize(ranks) < size) ranks.push_back(static_cast<int>(ranks.size()));
    return ranks;
  }

  void receive(const Call& call, int sender, std::unique_lock<std::mutex>& lock) {
    std::deque<Packet>& packets = clique->packets[{sender, rank}];
    traffic.wait(lock, [&] { return is_aborted || !packets.empty(); });
    if (is_aborted) return;
    const Packet packet = std::move(packets.front());
    packets.pop_front();
    if (packet.kind != call.kind || packet.bytes.size() != bytes_in(call))
      crash("the ranks' calls of NCCL differ");
    if (sender == call.senders.front()) {
      std::ranges::copy(packet.bytes, static_cast<char*>(on_device(call.to)));
      return;
    }
    const auto add = call.type == ncclUint8   ? combine<std::uint8_t>
                     : call.type == ncclInt32 ? combine<int>
                                              : combine<float>;
    add(call, packet, sender == call.senders.back());
  }

  void run(const std::vector<Call>& calls) {
    std::unique_lock lock(network);
    for (const Call& call : calls) {
      for (const int receiver : call.receivers) {
        const auto* bytes = static_cast<const char*>(on_device(call.from));
        clique->packets[{rank, receiver}].push_back({call.kind, {bytes, bytes + bytes_in(call)}});
      }
    }
    traffic.notify_all();
    for (const Call& call : calls) {
      for (const int sender : call.senders) receive(call, sender, lock);
    }
    --running;
    traffic.notify_all();
  }
};

namespace {

thread_local std::vector<Call> grouped;
thread_local ncclComm_t grouped_comm = nullptr;
thread_local cudaStream_t grouped_stream = nullptr;

ncclResult_t add_call(ncclComm_t comm, cudaStream_t stream, Call call) {
  grouped.push_back(std::move(call));
  grouped_comm = comm;
  grouped_stream = stream;
  return ncclSuccess;
}

}  // namespace

extern "C" {

/// How many communicators have ended in order, and not by an abort.
int holdall_simulated_nccl_destroyed() { return destroyed_communicators; }

const char* ncclGetErrorString(ncclResult_t) { return "simulated error"; }

const char* ncclGetLastError(ncclComm_t) { return "Duplicate GPU detected"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> ids = 0;
  std::snprintf(id->internal, sizeof id->internal, "clique %d", ++ids);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t*) {
  const std::scoped_lock lock(network);
  std::shared_ptr<Clique>& clique = cliques[id.internal];
  if (!clique) clique = std::make_shared<Clique>();
  int device = 0;
  cudaGetDevice(&device);
  clique->devices.insert(device);
  *comm = new ncclComm{clique, rank, size};
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const std::scoped_lock lock(network);
  const std::multiset<int>& devices = comm->clique->devices;
  *state = std::ssize(devices) < comm->size ? ncclInProgress : ncclSuccess;
  if (std::ranges::adjacent_find(devices) != devices.end()) *state = ncclInvalidUsage;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  std::unique_lock lock(network);
  comm->is_aborted = true;
  traffic.notify_all();
  traffic.wait(lock, [&] { return comm->running == 0; });
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const std::scoped_lock lock(network);
  if (comm->running != 0) crash("a communicator was finalized while it had work");
  comm->is_finalized = true;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->is_finalized) crash("a communicator that does not block was destroyed before it was finalized");
  ++destroyed_communicators;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return grouped.clear(), ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  {
    const std::scoped_lock lock(network);
    ++grouped_comm->running;
  }
  const cudaError_t status =
      enqueue(grouped_stream, [comm = grouped_comm, calls = grouped] { comm->run(calls); });
  return status == cudaSuccess ? ncclInProgress : ncclUnhandledCudaError;
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_call(comm, stream, {0, from, nullptr, count, type, ncclSum, {peer}, {}});
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_call(comm, stream, {0, nullptr, to, count, type, ncclSum, {}, {peer}});
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream,
                  {1,
                   from,
                   to,
                   count,
                   type,
                   ncclSum,
                   comm->rank == root ? comm->everyone() : std::vector<int>(),
                   {root}});
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return add_call(
      comm, stream,
      {2, from, to, count, type, op, {root}, comm->rank == root ? comm->everyone() : std::vector<int>()});
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return add_call(comm, stream, {3, from, to, count, type, op, comm->everyone(), comm->everyone()});
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_in({.count = count, .type = type});
  for (const int root : comm->everyone())
    ncclBroadcast(from, static_cast<char*>(to) + root * bytes, count, type, root, comm, stream);
  return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = bytes_in({.count = count, .type = type});
  for (const int root : comm->everyone())
    ncclReduce(static_cast<const char*>(from) + root * bytes, to, count, type, op, root, comm, stream);
  return ncclSuccess;
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
