// Large messages and collectives through Holdall and through the bare engines, in turns: mpirun -n 2
// bandwidth SCRATCH_FOLDER
#include <fmt/core.h>
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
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
using Floats = std::span<float>;

/// Each takes an input and an output of one size, and waits.
struct Operations {
  using Operation = std::function<void(Floats, Floats)>;
  Operation there_and_back, broadcast, all_reduce, all_gather, all_to_all;
};

int count_of(Floats values) { return static_cast<int>(values.size()); }

Operations through(const holdall::distributed::ProcessGroup& group) {
  const int rank = group.rank();
  return {[=](Floats in, Floats) {
            for (const int sender : {0, 1})
              sender == rank ? group.send(in, 1 - rank) : static_cast<void>(group.recv(in, sender));
          },
          [=](Floats in, Floats) { group.broadcast(in, 0).wait(); },
          [=](Floats in, Floats) { group.all_reduce(in).wait(); },
          [=](Floats in, Floats out) { group.all_gather_into_tensor(out, in.first(in.size() / 2)).wait(); },
          [=](Floats in, Floats out) { group.all_to_all_single(out, in).wait(); }};
}

Operations bare_mpi(int rank) {
  MPI_Comm all = MPI_COMM_WORLD;
  return {
      [=](Floats in, Floats) {
        for (const int sender : {0, 1})
          sender == rank ? MPI_Send(in.data(), count_of(in), MPI_FLOAT, 1 - rank, 0, all)
                         : MPI_Recv(in.data(), count_of(in), MPI_FLOAT, sender, 0, all, MPI_STATUS_IGNORE);
      },
      [=](Floats in, Floats) { MPI_Bcast(in.data(), count_of(in), MPI_FLOAT, 0, all); },
      [=](Floats in, Floats) {
        MPI_Allreduce(MPI_IN_PLACE, in.data(), count_of(in), MPI_FLOAT, MPI_SUM, all);
      },
      [=](Floats in, Floats out) {
        MPI_Allgather(in.data(), count_of(in) / 2, MPI_FLOAT, out.data(), count_of(in) / 2, MPI_FLOAT, all);
      },
      [=](Floats in, Floats out) {
        MPI_Alltoall(in.data(), count_of(in) / 2, MPI_FLOAT, out.data(), count_of(in) / 2, MPI_FLOAT, all);
      }};
}

Operations bare_gloo(int rank, const std::string& folder) {
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, 2);
  gloo::rendezvous::FileStore store(folder);
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  context->connectFullMesh(store, device);
  return {[=](Floats in, Floats) {
            for (const int sender : {0, 1}) {
              const auto buffer = context->createUnboundBuffer(in.data(), in.size_bytes());
              sender == rank ? buffer->send(1 - rank, 0) : buffer->recv(sender, 0);
              sender == rank ? buffer->waitSend() : buffer->waitRecv();
            }
          },
          [=](Floats in, Floats) {
            gloo::BroadcastOptions options(context);
            options.setOutput(in.data(), in.size());
            options.setRoot(0);
            gloo::broadcast(options);
          },
          [=](Floats in, Floats) {
            gloo::AllreduceOptions options(context);
            options.setOutput(in.data(), in.size());
            options.setReduceFunction(
                static_cast<void (*)(void*, const void*, const void*, std::size_t)>(gloo::sum<float>));
            gloo::allreduce(options);
          },
          [=](Floats in, Floats out) {
            gloo::AllgatherOptions options(context);
            options.setInput(in.data(), in.size() / 2);
            options.setOutput(out.data(), out.size());
            gloo::allgather(options);
          },
          [=](Floats in, Floats out) {
            gloo::AlltoallOptions options(context);
            options.setInput(in.data(), in.size());
            options.setOutput(out.data(), out.size());
            gloo::alltoall(options);
          }};
}

void compare(const char* engine, int rank, const Operations& bare, const Operations& holdall) {
  constexpr int kRounds = 21;
  for (const auto& [name, operation] : {std::pair("send", &Operations::there_and_back),
                                        {"broadcast", &Operations::broadcast},
                                        {"all_reduce", &Operations::all_reduce},
                                        {"all_gather", &Operations::all_gather},
                                        {"all_to_all", &Operations::all_to_all}}) {
    std::string line = fmt::format("{:4} {:10}", engine, name);
    for (const std::size_t mebibytes : {1, 4, 16, 64, 256}) {
      std::vector<float> input(mebibytes << 18);
      std::vector<float> output(input.size());
      const std::size_t calls = std::max<std::size_t>(32 / mebibytes, 1);
      const auto seconds = [&](const Operations& its) {
        const auto start = Clock::now();
        for (std::size_t call = 0; call < calls; ++call) (its.*operation)(input, output);
        // A sender may be done long before its bytes have arrived.
        its.there_and_back(std::span(input).first(1), {});
        return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(calls);
      };
      std::vector<double> theirs;
      std::vector<double> ours;
      for (int round = 0; round < kRounds; ++round) {
        theirs.push_back(seconds(bare));
        ours.push_back(seconds(holdall));
      }
      for (auto* times : {&theirs, &ours}) std::ranges::sort(*times);
      line += fmt::format("  {} MiB {:3.0f}% of {:6.2f} ms", mebibytes,
                          100 * theirs[kRounds / 2] / ours[kRounds / 2], 1e3 * theirs[kRounds / 2]);
    }
    if (rank == 0) fmt::print("{}\n", line);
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
  compare("mpi", rank, bare_mpi(rank), through(mpi));
  mpi.destroy();
  const auto gloo = init_process_group(
      {.backend = "gloo", .init_method = fmt::format("tcp://127.0.0.1:{}", port[0]), .timeout = 60});
  compare("gloo", rank, bare_gloo(rank, arguments[1]), through(gloo));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
