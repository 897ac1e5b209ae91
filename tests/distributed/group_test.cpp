// tests/jobs/ runs the whole suite on every back end. These tests are for the C++ interface and the
// sanitizers.
#include <numeric>

#include "holdall/distributed/backends.h"
#include "holdall/distributed/init.h"
#include "holdall/distributed/p2p.h"
#include "holdall/distributed/plugin.h"
#include "holdall/distributed/rendezvous/address.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using distributed::P2POp;
using distributed::ProcessGroup;
using distributed::Work;
using ::testing::Each;

TEST(ProcessGroup, IsAloneWithoutALauncher) {
  const ProcessGroup group = distributed::init_process_group();
  EXPECT_EQ(group.backend(), "local");
  EXPECT_EQ(group.size(), 1);
  std::vector<float> values = {1, 2};
  group.all_reduce(values).wait();
  EXPECT_THAT(values, ElementsAre(1, 2));
}

TEST(ProcessGroup, P2POpsPrintRanksWithinTheGroup) {
  on_ranks(3, [](const ProcessGroup& world) {
    const auto pair = world.new_group({1, 2});
    if (!pair) return;
    std::vector<float> sent(6, static_cast<float>(world.rank()));
    std::vector<float> received(6);
    distributed::ArrayView matrix(sent);
    matrix.shape = {2, 3};
    const std::vector<P2POp> ops = {{P2POp::Kind::isend, matrix, 1 - pair->rank(), *pair, 7},
                                    {P2POp::Kind::irecv, received, 1 - pair->rank(), *pair, 7}};
    for (const Work& work : distributed::batch_isend_irecv(ops)) work.wait();
    EXPECT_THAT(received, Each(3 - world.rank()));
    EXPECT_EQ(ops[0].peer(), 3 - world.rank());
    if (world.rank() != 1) return;
    EXPECT_EQ(ops[0].to_string(),
              "P2POp(isend pg=1, group_src=0, group_dst=1, shape=[2, 3], dtype=float32, tag=7)");
    EXPECT_EQ(ops[1].to_string(),
              "P2POp(irecv pg=1, group_src=1, group_dst=0, shape=[6], dtype=float32, tag=7)");
    EXPECT_THAT(error_of([&] { P2POp(P2POp::Kind::irecv, std::as_const(sent), 0, world); }),
                HasSubstr("read-only"));
  });
}

TEST(ProcessGroup, ManyCollectivesAreInFlightAtOnce) {
  on_ranks(5, [](const ProcessGroup& world) {
    std::vector<std::vector<int>> arrays;
    std::vector<Work> works;
    for (int number = 0; number < 24; ++number) {
      auto& array = arrays.emplace_back(number * number * 100, number + world.rank());
      works.push_back(number % 2 == 0 ? world.all_reduce(array) : world.broadcast(array, 3));
    }
    for (int number = 23; number >= 0; --number) {
      works[number].wait();
      EXPECT_EQ(std::ranges::count(arrays[number], number % 2 == 0 ? 5 * number + 10 : number + 3),
                std::ssize(arrays[number]));
    }
  });
}

TEST(ProcessGroup, ThreadsSendAndReceiveAtOnce) {
  on_ranks(2,
           [](const ProcessGroup& world) {
             std::vector<std::jthread> threads;
             threads.reserve(4);
             for (int tag = 0; tag < 4; ++tag) {
               threads.emplace_back([&world, tag] {
                 for (int number = 0; number < 60; ++number) {
                   std::vector<int> array(number * 400 + 1, tag + number);
                   world.send(array, 1 - world.rank(), tag);
                   array.back() = -1;
                   world.recv(array, 1 - world.rank(), tag);
                   EXPECT_EQ(array.back(), tag + number);
                 }
               });
             }
           },
           {.timeout = 60, .buffer_bytes = 1 << 20});
}

TEST(ProcessGroup, LeavingFinishesTheSendsAndTheyCanStillBeReceived) {
  on_ranks(2, [](const ProcessGroup& world) {
    std::vector<double> array(100'000, world.rank() == 0 ? 5 : 0);
    if (world.rank() == 0) {
      [[maybe_unused]] const Work unawaited = world.isend(array, 1, 1);
      return world.destroy();
    }
    EXPECT_THAT(error_of<PeerError>([&] { world.recv(array, 0, 2); }), HasSubstr("rank 0 left the job"));
    world.recv(array, 0, 1);
    EXPECT_EQ(array.back(), 5);
  });
}

TEST(ProcessGroup, ATimeOutShowsAMessageWithAnotherTag) {
  on_ranks(
      2,
      [](const ProcessGroup& world) {
        std::vector<int> array(3);
        world.send(array, 1 - world.rank(), 4);
        EXPECT_THAT(error_of<TimeoutError>([&] { world.recv(array, 1 - world.rank(), 5); }),
                    AllOf(HasSubstr("dtype=int32, tag=5)"),
                          HasSubstr("not asked for: 3 int32 values (12 bytes)"), HasSubstr("with tag 4")));
        EXPECT_THAT(error_of<PeerError>([&] { world.barrier().wait(); }), HasSubstr("the job has failed"));
      },
      {.timeout = 1});
}

TEST(ProcessGroup, AnAbortLeavesTheBuffersAlone) {
  for (int attempt = 0; attempt < 5; ++attempt) {
    on_ranks(3, [&](const ProcessGroup& world) {
      const std::string reason = error_of<PeerError>([&] {
        for (int step = 0;; ++step) {
          std::vector<float> array(200'000);
          const Work work = world.all_reduce(array);
          if (world.rank() == 1 && step == attempt) world.abort("no luck");
          work.wait();
        }
      });
      EXPECT_THAT(reason, HasSubstr("rank 1 failed: no luck"));
    });
  }
}

TEST(Backends, AreListedAndAMissingOneNamesWhatToInstall) {
  int requested_size = 0;
  distributed::register_backend("solitary", [&](const distributed::BackendRequest& request) {
    requested_size = request.size;
    return nullptr;
  });
  EXPECT_THAT(distributed::backend_names(), ElementsAre("gloo", "local", "mpi", "nccl", "solitary"));
  EXPECT_EQ(distributed::init_process_group({.backend = "solitary", .world_size = 1}).backend(), "solitary");
  EXPECT_EQ(requested_size, 1);
  EXPECT_THAT(error_of([] { distributed::register_backend("gloo", detail::find_backend("local")); }),
              HasSubstr("already"));
  EXPECT_THAT(error_of([] { distributed::init_process_group({.backend = "glue"}); }),
              HasSubstr("there are gloo, local"));
  EXPECT_THAT(error_of([] { detail::load_plugin("absent", "libabsent-dev"); }),
              HasSubstr("install libabsent-dev"));
}

TEST(Rendezvous, FindsTheMeetingPlaceOfEachLauncher) {
  const auto place = [](const ScopedEnvironment::Values& variables, const char* method = "env://") {
    const ScopedEnvironment environment(variables);
    const auto [host, port] = detail::rendezvous_address(method, 4);
    return host + ' ' + std::to_string(port);
  };
  EXPECT_EQ(place({}, "tcp://[::1]:77"), "::1 77");
  EXPECT_EQ(place({{"MASTER_ADDR", "a"}}), "a 29500");
  EXPECT_EQ(place({{"MASTER_ADDR", "a"}, {"MASTER_PORT", "8"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}}),
            "a 9");
  EXPECT_EQ(place({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}), "127.0.0.1 29500");
  EXPECT_EQ(
      place({{"SLURM_PROCID", "1"}, {"SLURM_JOB_ID", "10123"}, {"SLURM_STEP_NODELIST", "r[2-3]n[07,09],x"}}),
      "r2n07 20123");
  EXPECT_THAT(error_of([&] { place({{"RANK", "1"}}); }), HasSubstr("MASTER_ADDR"));
  EXPECT_THAT(error_of([&] { place({{"MASTER_ADDR", "a"}, {"MASTER_PORT", "http"}}); }),
              HasSubstr("MASTER_PORT needs a port"));
  EXPECT_THAT(error_of([&] { place({}, "udp://x"); }), HasSubstr("tcp://HOST:PORT or file://PATH"));
}

TEST(Rendezvous, TheShellOfASlurmAllocationIsNoRank) {
  const ScopedEnvironment environment({{"SLURM_PROCID", "0"}, {"SLURM_LOCALID", "0"}, {"SLURM_NTASKS", "4"}});
  EXPECT_FALSE(detail::launched_rank());
}

}  // namespace
}  // namespace holdall::test
