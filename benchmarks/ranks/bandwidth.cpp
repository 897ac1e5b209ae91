// Large messages through Holdall and through the bare engines, in turns: mpirun -n 2 bandwidth SCRATCH_FOLDER
#include <fmt/core.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <span>
#include <vector>

#include "holdall/distributed/process_group.h"
#include "holdall/distributed/rendezvous/socket.h"

namespace {

using Clock = std::chrono::steady_clock;
using Bytes = std::span<std::byte>;
/// Sends to the other rank or receives from it, and waits.
using Move = std::function<void(Bytes, bool is_send)>;

Move through(const holdall::distributed::ProcessGroup& group) {
  return [group, peer = 1 - group.rank()](Bytes bytes, bool is_send) {
    is_send ? group.send(bytes, peer) : static_cast<void>(group.recv(bytes, peer));
  };
}

Move bare_mpi(int peer) {
  return [peer](Bytes bytes, bool is_send) {
    const int count = static_cast<int>(bytes.size());
    is_send ? MPI_Send(bytes.data(), count, MPI_BYTE, peer, 0, MPI_COMM_WORLD)
            : MPI_Recv(bytes.data(), count, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
}

Move bare_gloo(int rank, const std::string& folder) {
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
  gloo::rendezvous::FileStore store(folder);
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  context->connectFullMesh(store, device);
  return [context, peer = 1 - rank](Bytes bytes, bool is_send) {
    const auto buffer = context->createUnboundBuffer(bytes.data(), bytes.size());
    is_send ? buffer->send(peer, 0) : buffer->recv(peer, 0);
    is_send ? buffer->waitSend() : buffer->waitRecv();
  };
}

void compare(const char* name, int rank, const Move& bare, const Move& holdall) {
  for (const std::size_t mebibytes : {1, 4, 16, 64, 256}) {
    std::vector<std::byte> bytes(mebibytes << 20, std::byte{1});
    const std::size_t trips = std::max<std::size_t>(32 / mebibytes, 1);
    const auto gigabytes_per_second = [&](const Move& move) {
      const auto start = Clock::now();
      for (std::size_t leg = 0; leg < 2 * trips; ++leg) move(bytes, static_cast<int>(leg % 2) == rank);
      return static_cast<double>(2 * trips * bytes.size()) /
             std::chrono::duration<double, std::nano>(Clock::now() - start).count();
    };
    std::vector<double> theirs;
    std::vector<double> ours;
    for (int round = 0; round < 21; ++round) {
      theirs.push_back(gigabytes_per_second(bare));
      ours.push_back(gigabytes_per_second(holdall));
    }
    for (auto* rates : {&theirs, &ours}) std::ranges::sort(*rates);
    if (rank == 0)
      fmt::print("{:4} {:3} MiB  bare {:5.2f} GB/s  Holdall {:5.2f} GB/s  {:.0f}%\n", name, mebibytes,
                 theirs[10], ours[10], 100 * ours[10] / theirs[10]);
  }
}

}  // namespace

int main(int count, char** arguments) try {
  using holdall::distributed::init_process_group;
  const auto mpi = init_process_group({.backend = "mpi", .timeout = 60});
  if (count != 2 || mpi.size() != 2) throw std::runtime_error("usage: mpirun -n 2 bandwidth SCRATCH_FOLDER");
  const int rank = mpi.rank();
  std::array port = {holdall::detail::Socket::listen("127.0.0.1", 0).own_port()};
  mpi.broadcast(port, 0).wait();
  compare("mpi", rank, bare_mpi(1 - rank), through(mpi));
  mpi.destroy();
  const auto gloo = init_process_group(
      {.backend = "gloo", .init_method = fmt::format("tcp://127.0.0.1:{}", port[0]), .timeout = 60});
  compare("gloo", rank, bare_gloo(rank, arguments[1]), through(gloo));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
