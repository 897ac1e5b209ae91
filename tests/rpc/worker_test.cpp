#include <latch>
#include <random>

#include "holdall/distributed/backends.h"
#include "holdall/rpc/rpc.h"
#include "holdall/rpc/worker_state.h"
#include "tests/support/support.h"
#include "tests/support/workers.h"

namespace holdall::test {
namespace {

using namespace std::chrono_literals;
using rpc::BackendType;
using rpc::Worker;

bool eventually(const std::function<bool()>& holds) {
  for (int tries = 0; tries < 20000 && !holds(); ++tries) std::this_thread::sleep_for(1ms);
  return holds();
}

class Calls : public ::testing::TestWithParam<BackendType> {
 protected:
  void SetUp() override {
    try {
      if (GetParam() == BackendType::GRPC) Worker("alone", GetParam(), 0, 1).shutdown();
    } catch (const ValueError& error) {
      GTEST_SKIP() << error.what();
    }
    if (GetParam() == BackendType::PROCESS_GROUP && !distributed::is_backend_available("gloo"))
      GTEST_SKIP() << "Gloo is not installed";
  }

  // `prepare` exposes each worker's functions, and all have done so before `body` runs.
  static void run(int size, const std::function<void(const Worker&)>& prepare,
                  const std::function<void(const Worker&)>& body, const rpc::AgentOptions& options = {}) {
    std::latch prepared(size);
    on_workers(
        size, GetParam(),
        [&](const Worker& worker) {
          prepare(worker);
          prepared.arrive_and_wait();
          body(worker);
        },
        {}, options);
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, Calls, ::testing::Values(BackendType::PROCESS_GROUP, BackendType::GRPC),
                         [](const auto& its) { return its.param.name(); });

TEST_P(Calls, CarryValuesAndErrors) {
  const auto prepare = [](const Worker& worker) {
    worker.functions().expose("echo", [](const rpc::Value& value) { return value; });
    worker.functions().expose("who", [](const rpc::Call& call) { return call.caller.name; });
    worker.functions().expose("fail", [] { throw IndexError("row é"); });
    worker.functions().expose("open", [] { throw IoError("cannot open x", ENOENT); });
  };
  run(2, prepare, [](const Worker& worker) {
    const std::vector<float> large(3'000'000, 0.5F);
    for (const rpc::WorkerInfo& callee : worker.workers()) {
      const rpc::Value copy = worker.rpc_sync(callee, "echo", {rpc::Array(large)});
      EXPECT_TRUE(std::ranges::equal(copy.as<rpc::Array>().values<float>(), large));
      EXPECT_EQ(worker.rpc_sync(callee.name, "who").as<std::string>(), worker.get_worker_info().name);
      EXPECT_EQ(error_of<IndexError>([&] { worker.rpc_sync(callee.id, "fail"); }),
                "on " + callee.name + ": row é");
      EXPECT_EQ(error_of<IoError>([&] { worker.rpc_sync(callee, "open"); }),
                "on " + callee.name + ": cannot open x: No such file or directory");
      EXPECT_THAT(error_of([&] { worker.rpc_sync(callee, "echo"); }),
                  HasSubstr("takes 1 argument, and was given 0"));
      EXPECT_THROW(worker.rpc_sync(callee, "system"), rpc::RemoteFailure);
    }
    const auto doubled = [](const rpc::Future& done) { return 2 * done.value().as<int>(); };
    EXPECT_EQ(worker.rpc_async(0, "echo", {21}).then(doubled).wait().as<int>(), 42);
    worker.shutdown();
    EXPECT_THROW(worker.rpc_sync(0, "who"), Error);
  });
}

// References travel on at random while their earlier holders drop them, so releases overtake the news of
// forks.
TEST_P(Calls, AValueLivesExactlyAsLongAsItsReferences) {
  const auto prepare = [](const Worker& worker) {
    worker.functions().expose("make", [](int number) { return number; });
    worker.functions().expose("pass_on", [worker](const rpc::RRef& reference, int hops, unsigned seed) {
      std::minstd_rand random(seed + 1);
      random.discard(3);
      return hops == 0 ? reference.to_here_async()
                       : worker.rpc_async(static_cast<int>(random() % 3), "pass_on",
                                          {reference, hops - 1, random()});
    });
  };
  std::latch done(3);
  run(3, prepare, [&](const Worker& worker) {
    {
      std::vector<rpc::Future> futures;
      futures.reserve(300);
      for (int number = 0; number < 300; ++number)
        futures.push_back(worker.rpc_async(
            number / 3 % 3, "pass_on", {worker.remote(number % 3, "make", {number}), number % 5, number}));
      for (int number = 0; number < 300; ++number) EXPECT_EQ(futures[number].wait().as<int>(), number);
    }
    done.arrive_and_wait();
    EXPECT_TRUE(eventually([&] { return worker.owned_values() == 0; }));
    worker.shutdown();
  });
}

TEST_P(Calls, AGracefulShutdownWaitsForCallsThatNobodyAwaits) {
  std::atomic<int> runs = 0;
  const auto prepare = [&](const Worker& worker) {
    worker.functions().expose("chain", [&runs, worker](int left) {
      ++runs;
      if (left > 0) worker.rpc_async(left % 3, "chain", {left - 1});
    });
  };
  run(3, prepare, [](const Worker& worker) {
    worker.rpc_async(1, "chain", {199});
    worker.shutdown();
  });
  EXPECT_EQ(runs, 600);
}

TEST_P(Calls, NestedCallsNeedNoFreeThread) {
  const auto prepare = [](const Worker& worker) {
    worker.functions().expose("depth", [worker](int left) {
      return left == 0 ? 0 : 1 + worker.rpc_sync(left % 2, "depth", {left - 1}).as<int>();
    });
  };
  run(2, prepare,
      [](const Worker& worker) {
        EXPECT_EQ(worker.rpc_sync(1, "depth", {40}).as<int>(), 40);
        worker.shutdown();
      },
      {.num_worker_threads = 1});
}

TEST_P(Calls, ALostWorkerFailsItsCallsAndNoOthers) {
  std::latch called(1);
  const auto prepare = [&](const Worker& worker) {
    worker.functions().expose("one", [] { return 1; });
    worker.functions().expose("never", [&] {
      called.count_down();
      return rpc::Future();
    });
  };
  run(3, prepare, [&](const Worker& worker) {
    if (worker.get_worker_info().id == 2) {
      const rpc::RRef held = worker.remote(0, "one");
      held.to_here();
      called.wait();
      return worker.shutdown(false);
    }
    if (worker.get_worker_info().id == 0) {
      EXPECT_THAT(error_of<PeerError>([&] { worker.rpc_sync(2, "never"); }), HasSubstr("lost w2 (rank 2)"));
      EXPECT_EQ(worker.rpc_sync(1, "one").as<int>(), 1);
      EXPECT_TRUE(eventually([&] { return worker.owned_values() == 0; }));
    }
    EXPECT_THAT(error_of<PeerError>([&] { worker.shutdown(); }), HasSubstr("lost w2"));
    worker.shutdown();
  });
}

TEST(Workers, ShareAGroupWithItsCollectivesAndLeaveItUsable) {
  rpc::Functions functions;
  functions.expose("square", [](int number) { return number * number; });
  on_ranks(3, [&](const distributed::ProcessGroup& group) {
    for (int job = 0; job < 2; ++job) {
      const Worker worker("w" + std::to_string(group.rank()), BackendType::PROCESS_GROUP, -1, {},
                          {.group = group}, functions);
      std::array sum = {worker.rpc_sync((group.rank() + 1) % 3, "square", {group.rank()}).as<int>()};
      group.all_reduce(sum).wait();
      EXPECT_EQ(sum[0], 5);
      worker.shutdown();
    }
    group.barrier().wait();
  });
}

TEST(Workers, TooManyWaitingFunctionsFailClearly) {
  const Worker worker("alone", BackendType::PROCESS_GROUP, 0, 1);
  worker.functions().expose("forever", [worker] { return worker.rpc_sync(0, "forever"); });
  EXPECT_THAT(error_of<Error>([&] { worker.rpc_sync(0, "forever"); }),
              HasSubstr("1024 functions on this worker already wait"));
  worker.shutdown();
}

TEST(Workers, AMalformedMessageLosesItsSender) {
  on_ranks(2, [](const distributed::ProcessGroup& group) {
    const Worker worker("w" + std::to_string(group.rank()), BackendType::PROCESS_GROUP, -1, {},
                        {.group = group});
    const rpc::Message noise = detail::allocate_message(40);
    std::ranges::fill(noise.bytes, std::byte{1});
    if (group.rank() == 0) detail::WorkerState::of(worker).deliver(1, noise);
    EXPECT_THAT(error_of<PeerError>([&] { worker.shutdown(); }),
                HasSubstr("a message from w1 cannot be read"));
  });
}

TEST_P(Calls, AnIdleWorkerWaitsWhileOthersHaveALongCall) {
  const auto prepare = [](const Worker& worker) {
    detail::WorkerState::of(worker).idle_shutdown_seconds = 1;
    worker.functions().expose("work", [] { std::this_thread::sleep_for(2500ms); });
  };
  const auto body = [](const Worker& worker) {
    if (worker.get_worker_info().id == 0) worker.rpc_sync(1, "work", {}, {}, 0);
    EXPECT_NO_THROW(worker.shutdown());
  };
  run(3, prepare, body, {.peer_timeout = 1.6});
}

TEST(BackendRegistry, MembersStayWhatTheyWere) {
  namespace registry = rpc::backend_registry;
  int inits = 0;
  const auto options = [](double timeout, const std::string& method) {
    return rpc::AgentOptions{.rpc_timeout = 2 * timeout, .init_method = method};
  };
  const auto init = [&](rpc::Store& store, const std::string& name, int rank, int size,
                        const rpc::AgentOptions& its) {
    ++inits;
    return registry::init_backend(BackendType::PROCESS_GROUP, store, name, rank, size, its);
  };
  EXPECT_FALSE(registry::backend_registered("MINE"));
  const BackendType mine = registry::register_backend("MINE", options, init);
  EXPECT_THROW(registry::register_backend("MINE", options, init), Error);
  EXPECT_THAT(BackendType::members(), ElementsAre(BackendType::PROCESS_GROUP, BackendType::GRPC, mine));
  EXPECT_EQ(::testing::PrintToString(BackendType::named("MINE")), "BackendType.MINE");
  EXPECT_EQ(registry::construct_rpc_backend_options(mine, 4).rpc_timeout, 8);

  EXPECT_THAT(error_of<Error>([] { rpc::get_worker_info(); }), HasSubstr("init_rpc"));
  rpc::init_rpc("me", mine, {}, 0, 1);
  EXPECT_THAT(error_of<Error>([&] { rpc::init_rpc("me", mine, {}, 0, 1); }), HasSubstr("already"));
  EXPECT_EQ(rpc::get_worker_info().to_string(), "WorkerInfo(id=0, name=me)");
  rpc::shutdown();
  EXPECT_EQ(inits, 1);
}

}  // namespace
}  // namespace holdall::test
