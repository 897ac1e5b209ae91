// Several ranks with GPUs: NCCL, and sharded tables. The ranks are threads, and NCCL's each need a GPU.
#include <dlfcn.h>

#include <numeric>

#include "holdall/distributed/backends.h"
#include "holdall/distributed/p2p.h"
#include "holdall/sharding/sharded_tables.h"
#include "tests/device/gate.h"
#include "tests/embedding/scenario.h"
#include "tests/gpu/gpus.h"
#include "tests/support/ranks.h"

namespace holdall::test {
namespace {

using distributed::ArrayView;
using distributed::P2POp;
using distributed::ProcessGroup;
using distributed::ReduceOp;
using Floats = std::vector<float>;

HOLDALL_ON_EACH_GPU(GpuShards);

TEST_P(GpuShards, LearnWhatShardsOnTheCpuDo) {
  const std::vector<Table> tables(4, {.rows = 30, .dim = 8, .precision = Precision::bf16, .init_bound = 1});
  const std::vector<Placement> placements = {{ShardingKind::table, {1}},
                                             {ShardingKind::row, {0, 1}},
                                             {ShardingKind::column, {0, 1}},
                                             {ShardingKind::replicated, {}}};
  on_ranks(2, [&](const ProcessGroup& group) {
    ShardedEmbeddingTables expected(group, tables, {.learning_rate = 0x1p-9F}, {}, placements);
    ShardedEmbeddingTables real(group, tables, expected.optimizer(), {}, placements, device_);
    OwnedBatch batch;
    for (std::int64_t bag = 0; bag < 4 * 9; ++bag) {
      batch.indices.push_back((7 * bag + group.rank()) % 30);
      batch.offsets.push_back(bag + 1);
    }
    for (int step = 0; step < 2; ++step) {
      const Floats output = expected.forward(batch.view());
      EXPECT_EQ(real.forward(batch.view()), output);
      for (ShardedEmbeddingTables* its : {&expected, &real}) {
        its->backward(output);
        its->write_rows(1, 3, Floats(16, 0.5F));
      }
    }
    for (std::size_t table = 0; table < tables.size(); ++table)
      EXPECT_EQ(rows_of(real, table), rows_of(expected, table));
  });
}

class GpuRank {
 public:
  explicit GpuRank(ProcessGroup its_group) : group(std::move(its_group)) {}

  template <class T = float>
  ArrayView put(const std::vector<T>& values) {
    const auto memory = std::make_shared<DeviceMemory>(stream.device(), values);
    ArrayView view = ArrayView::on_device(memory->template span<T>(), stream);
    // Freeing waits for the device, so it comes last.
    view.owner = kept_.emplace_back(memory);
    return view;
  }

  template <class T = float>
  static std::vector<T> get(const ArrayView& view) {
    return values_in<T>(*static_cast<const DeviceMemory*>(view.owner.get()));
  }

  ProcessGroup group;
  const int rank = group.rank();
  const int size = group.size();
  const Stream stream{"cuda:" + std::to_string(rank)};

 private:
  std::vector<std::shared_ptr<DeviceMemory>> kept_;
};

class Nccl : public OnEachGpu {
 protected:
  void SetUp() override {
    OnEachGpu::SetUp();
    if (IsSkipped()) return;
    if (!distributed::is_backend_available("nccl")) GTEST_SKIP() << "this build has no NCCL";
    const std::vector<DeviceKind> kinds = device_kinds();
    gpus_ = std::ranges::find(kinds, "cuda", &DeviceKind::name)->count();
    ranks_ = distributed::is_backend_available("gloo") ? std::min(gpus_, 3) : 1;
  }

  static void on_threads(int ranks, double timeout,
                         const std::function<void(const distributed::GroupOptions&)>& body) {
    const TempDir folder;
    std::vector<std::jthread> threads;
    while (std::ssize(threads) < ranks) {
      threads.emplace_back([&, rank = static_cast<int>(threads.size())] {
        EXPECT_NO_THROW(body({.backend = "nccl",
                              .init_method = "file://" + (folder / "meeting").string(),
                              .timeout = timeout,
                              .rank = rank,
                              .world_size = ranks,
                              .address = "127.0.0.1"}));
      });
    }
  }

  void on_gpus(const std::function<void(GpuRank&)>& body) const {
    on_threads(ranks_, 60, [&](const distributed::GroupOptions& options) {
      GpuRank own(distributed::init_process_group(options));
      body(own);
      own.group.barrier().wait();
    });
  }

  int gpus_ = 0;
  int ranks_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Gpus, Nccl, ::testing::Values("cuda"), [](const auto& test) { return test.param; });

Floats rising(int count, int first) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_P(Nccl, CollectivesGiveWhatTheyDoOnTheHost) {
  on_gpus([](GpuRank& own) {
    const auto check = [&](Floats output, Floats input, const auto& run) {
      const ArrayView there = own.put(output);
      run(there, own.put(input)).wait();
      run(ArrayView(output), ArrayView(input)).wait();
      EXPECT_THAT(own.get(there), ::testing::Pointwise(::testing::FloatEq(), output));
    };
    const ProcessGroup& group = own.group;
    const Floats mine = rising(2 * own.size, 1 + 10 * own.rank);
    for (const ReduceOp op :
         {ReduceOp::sum, ReduceOp::avg, ReduceOp::product, ReduceOp::min, ReduceOp::max}) {
      check(mine, {}, [&](const auto& array, const auto&) { return group.all_reduce(array, op); });
      check(Floats(2), mine, [&](const auto& output, const auto& input) {
        return group.reduce_scatter_tensor(output, input, op);
      });
    }
    check(mine, {}, [&](const auto& array, const auto&) { return group.broadcast(array, own.size - 1); });
    const auto parts_on_root = [&](const ArrayView& whole) {
      std::vector<ArrayView> parts(own.rank == 0 ? own.size : 0, whole);
      for (std::size_t rank = 0; rank < parts.size(); ++rank) {
        parts[rank].data = static_cast<float*>(whole.data) + 2 * rank;
        parts[rank].shape = {2};
      }
      return parts;
    };
    check(mine, {}, [&](const auto& array, const auto&) { return group.reduce(array, own.size - 1); });
    check(Floats(mine.size()), rising(2, own.rank), [&](const auto& output, const auto& input) {
      return group.gather(parts_on_root(output), input, 0);
    });
    check(Floats(2), mine, [&](const auto& output, const auto& input) {
      return group.scatter(output, parts_on_root(input), 0);
    });
    check(Floats(mine.size() * own.size), mine,
          [&](const auto& output, const auto& input) { return group.all_gather_into_tensor(output, input); });
    // Rank r gets r values from each.
    std::vector<std::int64_t> sizes(own.size);
    std::iota(sizes.begin(), sizes.end(), 0);
    check(Floats(own.rank * own.size), rising(own.size * (own.size - 1) / 2, own.rank),
          [&](const auto& output, const auto& input) {
            return group.all_to_all_single(output, input, {}, sizes);
          });
    const auto some = group.new_group(own.size == 1 ? std::vector{0} : std::vector{0, own.size - 1});
    if (some) check(mine, {}, [&](const auto& array, const auto&) { return some->all_reduce(array); });
  });
}

TEST_P(Nccl, AJobThatEndsWellFinalizesItsCommunicators) {
  const auto destroyed = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "holdall_simulated_nccl_destroyed"));
  if (destroyed == nullptr) GTEST_SKIP() << "only the simulation counts them";
  const int before = destroyed();
  on_gpus([](GpuRank& own) { own.group.all_reduce(own.put(Floats(2))).wait(); });
  EXPECT_EQ(destroyed() - before, ranks_);
}

TEST_P(Nccl, ARingOfMessagesWaitsForTheStream) {
  on_gpus([](GpuRank& own) {
    const int before = (own.rank + own.size - 1) % own.size;
    const ArrayView received = own.put(Floats(3));
    const std::vector<P2POp> ops = {
        {P2POp::Kind::isend, own.put(rising(3, own.rank)), (own.rank + 1) % own.size, own.group},
        {P2POp::Kind::irecv, received, before, own.group}};
    distributed::batch_isend_irecv(ops).back().wait();
    Gate gate(own.stream);
    const auto works = distributed::batch_isend_irecv(ops);
    EXPECT_THROW(works[1].wait(std::chrono::milliseconds(20)), TimeoutError);
    gate.open();
    for (const auto& work : works) work.wait();
    EXPECT_EQ(works[1].source_rank(), before);
    EXPECT_EQ(own.get(received), rising(3, before));
  });
}

TEST_P(Nccl, WhatItLacksIsRefusedAndTheGroupGoesOn) {
  on_gpus([](GpuRank& own) {
    const ProcessGroup& group = own.group;
    const ArrayView numbers = own.put<int>({1, own.rank});
    std::vector<int> on_host(2 * own.size);
    EXPECT_THAT(error_of([&] { group.isend(numbers, 0, 7).wait(); }), HasSubstr("NCCL has no tags"));
    EXPECT_THAT(error_of([&] { group.irecv(numbers).wait(); }), HasSubstr("needs a source"));
    EXPECT_THAT(error_of([&] { group.isend(numbers, own.rank).wait(); }), HasSubstr("itself"));
    EXPECT_THAT(error_of([&] { group.all_reduce(numbers, ReduceOp::bxor).wait(); }),
                HasSubstr("NCCL has no"));
    EXPECT_THAT(error_of([&] { group.all_gather_into_tensor(on_host, numbers).wait(); }),
                HasSubstr("on the host"));
    EXPECT_THAT(error_of([&] { ProcessGroup().all_reduce(numbers).wait(); }), HasSubstr("nccl back end"));
    if (own.size > 1) {
      const ArrayView uneven = own.put(Floats(own.rank + 1));
      EXPECT_THAT(error_of([&] { group.all_reduce(uneven).wait(); }),
                  HasSubstr("count=" + std::to_string(own.rank + 1)));
      EXPECT_THAT(
          error_of([&] { group.all_reduce(own.rank == 0 ? numbers : std::span(on_host).first(2)).wait(); }),
          HasSubstr("on GPUs"));
      if (own.rank < 2) {
        EXPECT_THAT(
            error_of([&] { (own.rank == 0 ? group.isend(uneven, 1) : group.irecv(uneven, 0)).wait(); }),
            HasSubstr(own.rank == 0 ? "holds 2 values of float32" : "holds 1 values"));
        (own.rank == 0 ? group.isend(numbers, 1) : group.irecv(numbers, 0)).wait();
        EXPECT_THAT(own.get<int>(numbers), ElementsAre(1, 0));
      }
    }
    group.all_reduce(numbers).wait();
    EXPECT_EQ(own.get<int>(numbers).front(), own.size);
  });
}

TEST_P(Nccl, ARankThatStallsOrSharesAGpuFailsTheJob) {
  if (ranks_ < 2 || gpus_ > 3) GTEST_SKIP() << "this needs two or three GPUs";
  on_threads(gpus_ + 1, 60, [](const distributed::GroupOptions& options) {
    EXPECT_THAT(error_of<Error>([&] { distributed::init_process_group(options); }),
                HasSubstr("NCCL could not"));
  });
  on_threads(2, 60, [](const distributed::GroupOptions& options) {
    GpuRank own(distributed::init_process_group(options));
    const ProcessGroup hasty =
        own.group.new_group({0, 1}, std::chrono::milliseconds(300)).value_or(own.group);
    const ArrayView values = own.put(Floats(2));
    std::optional<Gate> gate;
    if (own.rank == 1) {
      gate.emplace(own.stream);
      const distributed::Work work = hasty.all_reduce(values);
      EXPECT_THROW(own.group.barrier().wait(), TimeoutError);
      gate.reset();
      EXPECT_THROW(work.wait(), TimeoutError);
    } else {
      EXPECT_THAT(error_of<TimeoutError>([&] { hasty.all_reduce(values).wait(); }), HasSubstr("all_reduce"));
    }
  });
}

}  // namespace
}  // namespace holdall::test
