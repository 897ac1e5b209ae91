#include <latch>
#include <mutex>
#include <random>

#include "holdall/embedding/embedding_tables.h"
#include "holdall/sharding/parameter_server.h"
#include "holdall/sharding/remote_tables.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using TrainerBody = std::function<void(const rpc::Worker&, int trainer, RemoteOptions)>;

// The servers come after the trainers.
void on_trainers(int trainers, int servers, const TrainerBody& body, const std::filesystem::path& folder = {},
                 rpc::BackendType backend = rpc::BackendType::PROCESS_GROUP) {
  on_ranks(trainers + servers, [&](const distributed::ProcessGroup& group) {
    const rpc::Worker worker("w" + std::to_string(group.rank()), backend, -1, {}, {.group = group});
    RemoteOptions options{.timeout = 60};
    for (int rank = trainers; rank < group.size(); ++rank)
      options.servers.push_back("w" + std::to_string(rank));
    if (group.rank() < trainers) {
      body(worker, group.rank(), options);
    } else {
      const ParameterServer server(worker, folder);
    }
    try {
      worker.shutdown();
    } catch (const PeerError&) {  // NOLINT(bugprone-empty-catch): some tests lose a worker on purpose
    }
  });
}

struct RandomStep {
  RandomStep(const EmbeddingOperator& tables, unsigned seed, bool has_weights) {
    std::mt19937 random(seed);
    const std::size_t size = random() % 20;
    for (const int table : tables.options().feature_tables) {
      for (std::size_t bag = 0; bag < size; ++bag) {
        for (std::size_t left = random() % 4; left > 0; --left)
          indices.push_back(random() % tables.tables()[table].rows);
        offsets.push_back(std::ssize(indices));
      }
    }
    const auto real = [&] { return std::uniform_real_distribution<float>(-1, 1)(random); };
    std::generate_n(std::back_inserter(weights), has_weights ? indices.size() : 0, real);
    std::generate_n(std::back_inserter(gradient), tables.output_size(batch()), real);
  }
  Batch batch() const { return {indices, offsets, weights}; }

  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets = {0};
  std::vector<float> weights;
  std::vector<float> gradient;
};

template <class Tables>
std::vector<float> rows_of(const Tables& tables, std::size_t table = 0) {
  std::vector<float> values(tables.tables()[table].rows * tables.tables()[table].dim);
  tables.read_rows(table, 0, values);
  return values;
}

auto is_near(const std::vector<float>& expected) {
  return ::testing::Pointwise(::testing::FloatNear(2e-4F), expected);
}

TEST(RemoteTables, GiveAndTakeTheChunksThatLocalTablesDo) {
  on_trainers(1, 3, [](const rpc::Worker& worker, int, const RemoteOptions& options) {
    const std::vector<Table> tables = {{"wide", 2000, 700, Precision::fp16}, {"short", 2, 3}};
    const Optimizer optimizer{.kind = OptimizerKind::partial_rowwise_adam};
    EmbeddingTables local(tables, optimizer, {.seed = 1});
    RemoteEmbeddingTables remote(worker, options, tables, optimizer, {.seed = 2});
    const auto train = [](EmbeddingOperator& its, unsigned seed) {
      const RandomStep step(its, seed, false);
      its.forward(step.batch());
      its.backward(step.gradient);
    };
    for (unsigned seed = 0; seed < 3; ++seed) train(local, seed);

    const TableChunks from = local.chunks();
    const TableChunks to = remote.chunks();
    ASSERT_EQ(to.shards().size(), 5);
    EXPECT_EQ(from.cut(0, TableArray::weights).size(), 3);
    EXPECT_EQ(to.row_bytes(0, TableArray::momentum2), sizeof(float));
    std::vector<std::byte> unused;
    std::vector<std::byte> fetched;
    for (std::size_t index = 0; index < to.shards().size(); ++index) {
      const Shard& shard = to.shards()[index];
      for (const TableArray array : {TableArray::weights, TableArray::momentum1, TableArray::momentum2}) {
        for (const Chunk& chunk : to.cut(index, array)) {
          std::vector<std::byte> rows;
          for (std::int64_t row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row)
            std::ranges::copy(
                from.read({shard.table, array, shard.first_row + row * shard.row_step, 1}, unused),
                std::back_inserter(rows));
          to.write(chunk, rows);
          EXPECT_TRUE(std::ranges::equal(to.read(chunk, fetched), rows));
        }
      }
    }
    for (const std::size_t table : {0, 1}) EXPECT_TRUE(rows_of(remote, table) == rows_of(local, table));
    EXPECT_THROW(to.read({.first_row = 667, .rows = 1}, fetched), IndexError);
    EXPECT_THROW(to.write({.rows = 1}, {}), ValueError);
  });
}

// Every trainer keeps a local twin, which gets all trainers' batches.
TEST(RemoteTables, LearnWhatOneProcessWouldFromTheJoinedBatches) {
  for (unsigned trial = 0; trial < 16; ++trial) {
    const int trainers = 1 + static_cast<int>(trial % 3);
    const Optimizer optimizer{.kind = static_cast<OptimizerKind>(trial % 8),
                              .learning_rate = 0.05F,
                              .weight_decay = trial % 2 == 0 ? 0 : 0.1F,
                              .max_gradient = trial % 5 == 0 ? 0.5F : 0};
    const EmbeddingOptions options{
        .pooling = static_cast<Pooling>(trial / 2 % 3), .feature_tables = {0, 1, 0, 2}, .seed = trial};
    const std::int64_t step = options.pooling == Pooling::none ? 0 : 1;
    const std::vector<Table> shapes = {{"a", 50, 8}, {"b", 2, 8 + 9 * step}, {"c", 7, 8 - 5 * step}};
    const bool has_weights = options.pooling != Pooling::none && trial % 4 < 2;
    on_trainers(trainers, 1 + static_cast<int>(trial / 3 % 3),
                [&](const rpc::Worker& worker, int trainer, const RemoteOptions& remote) {
                  RemoteEmbeddingTables tables(worker, remote, shapes, optimizer, options);
                  EmbeddingTables twin(shapes, optimizer, options);
                  Lookup ahead;
                  for (unsigned number = 0; number < 6; ++number) {
                    SCOPED_TRACE(testing::Message() << "trial " << trial << ", step " << number);
                    for (EmbeddingOperator* its : std::array<EmbeddingOperator*, 2>{&tables, &twin})
                      its->set_frozen(2, number == 3);
                    for (int other = 0; other < trainers; ++other) {
                      const RandomStep data(twin, 10 * number + other, has_weights);
                      const std::vector<float> expected = twin.forward(data.batch());
                      std::vector<float> expected_gradient(data.weights.size());
                      twin.accumulate(data.gradient, {expected_gradient});
                      if (other != trainer) continue;
                      EXPECT_THAT(tables.forward(data.batch()), is_near(expected));
                      if (number % 2 == 0)
                        tables.prefetch(RandomStep(twin, 10 * (number + 1) + other, has_weights).batch(),
                                        ahead);
                      std::vector<float> gradient(data.weights.size());
                      number == 4 ? tables.accumulate(data.gradient, {gradient})
                                  : tables.backward(data.gradient, {gradient});
                      tables.apply_accumulated();
                      EXPECT_THAT(gradient, is_near(expected_gradient));
                    }
                    twin.apply_accumulated();
                  }
                  for (std::size_t table = 0; table < shapes.size(); ++table)
                    EXPECT_THAT(rows_of(tables, table), is_near(rows_of(twin, table)));
                });
  }
}

// Row t counts the updates of trainer t.
struct Counter {
  Counter(const rpc::Worker& worker, const RemoteOptions& remote)
      : tables(worker, remote, {{"", 4, 1, Precision::fp32, 0}}, {.learning_rate = 1}) {}
  std::vector<float> step(int trainer) {
    std::vector<float> counts = tables.forward(batch);
    tables.prefetch(batch, ahead);
    std::array<float, 4> gradient{};
    gradient.at(trainer) = -1;
    tables.backward(gradient);
    return counts;
  }

  static constexpr std::array kNumbers = {0, 1, 2, 3, 4};
  Batch batch{std::span(kNumbers).first(4), kNumbers};
  RemoteEmbeddingTables tables;
  Lookup ahead;
};

TEST(RemoteTables, StalenessIsBoundedAndUsed) {
  on_trainers(2, 2, [](const rpc::Worker& worker, int trainer, RemoteOptions remote) {
    remote.mode = UpdateMode::async;
    remote.staleness = 3;
    Counter counter(worker, remote);
    float most_behind = 0;
    for (int made = 0; made < 40; ++made) {
      if (trainer == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      const std::vector<float> counts = counter.step(trainer);
      most_behind = std::max(most_behind, static_cast<float>(made) - std::min(counts[0], counts[1]));
    }
    EXPECT_LE(most_behind, 3);
    EXPECT_GE(most_behind, trainer == 0 ? 2 : 0);
    counter.tables.barrier();
    EXPECT_THAT(rows_of(counter.tables), ElementsAre(40, 40, 0, 0));
    EXPECT_EQ(counter.tables.step(), 80);
  });
}

TEST(RemoteTables, AsynchronousTrainersMayTakeUnequalStepsBetweenBarriers) {
  on_trainers(2, 2, [](const rpc::Worker& worker, int trainer, RemoteOptions remote) {
    remote.mode = UpdateMode::async;
    Counter counter(worker, remote);
    for (const std::array<int, 2> steps : {std::array{3, 10}, {5, 6}, {8, 0}}) {
      for (int made = 0; made < steps.at(trainer); ++made) counter.step(trainer);
      counter.tables.barrier();
    }
    // The bound holds again from the barrier on.
    for (int made = 0; made < 10; ++made) {
      if (trainer == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      EXPECT_GE(counter.step(trainer).at(1 - trainer), 16 + made - 2);
    }
  });
}

TEST(RemoteTables, AnUpdateThatCannotBeSentReachesNoServer) {
  on_ranks(3, [](const distributed::ProcessGroup& group) {
    const rpc::Worker worker("w" + std::to_string(group.rank()), rpc::BackendType::PROCESS_GROUP, -1, {},
                             {.limits = {.message_bytes = 65536}, .group = group});
    const ParameterServer server(worker);
    if (group.rank() == 0) {
      RemoteEmbeddingTables tables(worker, {.servers = {"w1", "w2"}}, {{"", 2, 8000, Precision::fp32, 0}},
                                   {.learning_rate = 1});
      const std::array numbers = {0, 1, 2};
      const auto add_gradient = [&](std::size_t first_row) {
        const std::size_t rows = 2 - first_row;
        tables.forward({std::span(numbers).subspan(first_row, rows), std::span(numbers).first(rows + 1)});
        tables.accumulate(std::vector<float>(rows * 8000, 1));
      };
      for (const std::size_t first_row : {0, 1, 1}) add_gradient(first_row);
      EXPECT_THAT(error_of([&] { tables.apply_accumulated(); }), HasSubstr("max_message_bytes"));
      EXPECT_EQ(tables.step(), 0);
      add_gradient(0);
      tables.apply_accumulated();
      EXPECT_THAT(rows_of(tables), ::testing::Each(-1));
    }
    worker.shutdown();
  });
}

TEST(RemoteTables, ARefusedUpdateDoesNotTakeTheNextOneWithIt) {
  on_trainers(2, 1, [](const rpc::Worker& worker, int trainer, const RemoteOptions& remote) {
    Counter counter(worker, remote);
    std::array<Lookup, 2> lookups;
    std::array<float, 4> values{};
    for (Lookup& lookup : lookups) {
      counter.tables.set_learning_rate(&lookup == lookups.data() ? static_cast<float>(1 + trainer) : 1);
      counter.tables.forward(counter.batch, values, lookup);
    }
    values.fill(-1);
    counter.tables.backward(lookups[0], values);
    EXPECT_THAT(error_of([&] { counter.tables.backward(lookups[1], values); }), HasSubstr("disagree"));
    EXPECT_THAT(rows_of(counter.tables), ::testing::Each(2));
  });
}

// It drops some of the updates, and some of the answers to them.
class LossyAgent final : public rpc::Agent {
 public:
  explicit LossyAgent(std::unique_ptr<Agent> inner) : inner_(std::move(inner)) {}
  void start(std::shared_ptr<rpc::Inbox> inbox) override { inner_->start(std::move(inbox)); }
  void close() override { inner_->close(); }
  void send(int peer, rpc::Message message) override {
    if (is_lossy && ++messages % 4 == 0) return;
    inner_->send(peer, std::move(message));
  }

  static inline std::atomic<bool> is_lossy = false;
  static inline std::atomic<int> messages = 0;

 private:
  std::unique_ptr<Agent> inner_;
};

TEST(RemoteTables, ARetriedUpdateAppliesOnce) {
  const rpc::BackendType lossy = rpc::backend_registry::register_backend(
      "LOSSY", [](double, const std::string&) { return rpc::AgentOptions(); },
      [](rpc::Store& store, const std::string& name, int rank, int size, const rpc::AgentOptions& options) {
        return std::make_unique<LossyAgent>(rpc::backend_registry::init_backend(
            rpc::BackendType::PROCESS_GROUP, store, name, rank, size, options));
      });
  for (const UpdateMode mode : {UpdateMode::sync, UpdateMode::async}) {
    std::latch opened(2);
    std::latch trained(2);
    on_trainers(
        2, 2,
        [&](const rpc::Worker& worker, int trainer, RemoteOptions remote) {
          remote.mode = mode;
          remote.retry_after = 0.002;
          Counter counter(worker, remote);
          // The servers' first messages of their shutdown must get through.
          std::this_thread::sleep_for(std::chrono::milliseconds(200));
          opened.arrive_and_wait();
          LossyAgent::is_lossy = true;
          for (int made = 0; made < 25; ++made) counter.step(trainer);
          counter.tables.barrier();
          EXPECT_THAT(rows_of(counter.tables), ElementsAre(25, 25, 0, 0));
          trained.arrive_and_wait();
          LossyAgent::is_lossy = false;
        },
        {}, lossy);
  }
  EXPECT_GT(LossyAgent::messages, 800);
}

TEST(RemoteTables, OnlyTheSynchronousModeNeedsALostTrainer) {
  for (const UpdateMode mode : {UpdateMode::sync, UpdateMode::async}) {
    for (const bool is_lost : {false, true}) {
      on_trainers(2, 2, [&](const rpc::Worker& worker, int trainer, RemoteOptions remote) {
        remote.mode = mode;
        Counter counter(worker, remote);
        for (int made = 0; made < 3; ++made) counter.step(trainer);
        counter.tables.barrier();
        if (trainer == 1) return is_lost ? worker.shutdown(false) : counter.tables.close();
        const auto go_on = [&] {
          for (int made = 3; made < 20; ++made) counter.step(trainer);
        };
        if (is_lost && mode == UpdateMode::sync) {
          EXPECT_THAT(error_of<PeerError>(go_on), HasSubstr("lost w1 (rank 1)"));
          EXPECT_THROW(counter.tables.close(), PeerError);
          return;
        }
        go_on();
        EXPECT_THAT(rows_of(counter.tables), ElementsAre(20, 3, 0, 0));
      });
    }
  }
}

TEST(RemoteTables, TrainersThatDisagreeOrWaitAreToldWhy) {
  on_trainers(2, 1, [](const rpc::Worker& worker, int trainer, RemoteOptions remote) {
    Counter counter(worker, remote);
    counter.tables.set_learning_rate(static_cast<float>(1 + trainer));
    counter.step(trainer);
    EXPECT_THAT(error_of([&] { counter.tables.barrier(); }), HasSubstr("w1 has step 1 and learning rate 2"));
    EXPECT_THAT(rows_of(counter.tables), ElementsAre(0, 0, 0, 0));
    EXPECT_THAT(error_of([&] { RemoteEmbeddingTables(worker, remote, {{"", 5, 1}}); }),
                HasSubstr("table 0 with 5 x 1 fp32 values here, and table 0 with 4 x 1"));
    EXPECT_THAT(error_of([&] { Counter(worker, remote); }), HasSubstr("open already"));
    EXPECT_THAT(error_of([&] { counter.tables.save(); }), HasSubstr("no folder"));
    if (trainer == 0) {
      remote.name = "lonely";
      remote.timeout = 1;
      Counter lonely(worker, remote);
      EXPECT_THAT(error_of<TimeoutError>([&] { lonely.tables.barrier(); }),
                  HasSubstr("w1 has not opened the tables"));
      lonely.tables.close();
    }
    counter.tables.barrier();
  });
}

TEST(RemoteTables, ANewJobGoesOnFromASave) {
  const TempDir folder;
  const std::vector<Table> shapes = {{"a", 41, 6, Precision::fp16}, {"b", 1, 3}};
  const Optimizer adam{.kind = OptimizerKind::adam};
  const auto train = [](EmbeddingOperator& tables, unsigned seed) {
    const RandomStep data(tables, seed, false);
    tables.forward(data.batch());
    tables.backward(data.gradient);
  };
  std::vector<float> expected;
  on_trainers(
      1, 2,
      [&](const rpc::Worker& worker, int, const RemoteOptions& remote) {
        RemoteEmbeddingTables tables(worker, remote, shapes, adam);
        EXPECT_FALSE(tables.load());
        tables.write_rows(0, 3, std::vector<float>(30, 0.25F));
        EXPECT_EQ(std::ranges::count(rows_of(tables), 0.25F), 30);
        EXPECT_EQ(rows_of(tables)[18], 0.25F);
        for (const unsigned seed : {1, 2}) {
          train(tables, seed);
          tables.save();
        }
        train(tables, 3);
        expected = rows_of(tables);
        EXPECT_THAT(error_of([&] { tables.save("../up"); }), HasSubstr("a save's name"));
      },
      folder.path());
  on_trainers(
      1, 3,
      [&](const rpc::Worker& worker, int, const RemoteOptions& remote) {
        EXPECT_THAT(error_of([&] { RemoteEmbeddingTables(worker, remote, shapes, adam).load(); }),
                    HasSubstr("3 server(s) here, and 2 server(s) in the save"));
      },
      folder.path());
  on_trainers(
      1, 2,
      [&](const rpc::Worker& worker, int, const RemoteOptions& remote) {
        RemoteEmbeddingTables tables(worker, remote, shapes, adam);
        EXPECT_TRUE(tables.load());
        train(tables, 3);
        EXPECT_EQ(rows_of(tables), expected);
        int damaged = 0;
        for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path())) {
          if (entry.path().filename() != "optimizer-1.safetensors") continue;
          std::fstream(entry.path()).seekp(-2, std::ios::end) << "xx";
          ++damaged;
        }
        EXPECT_EQ(damaged, 1);
        EXPECT_THAT(error_of([&] { tables.load(); }), HasSubstr("optimizer-1.safetensors"));
        EXPECT_EQ(rows_of(tables), expected);
      },
      folder.path());
}

}  // namespace
}  // namespace holdall::test
