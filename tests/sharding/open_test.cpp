// Open vocabularies against a plain map, and on several ranks against one process.
#include <deque>
#include <set>

#include "holdall/base/random.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/open_vocabulary.h"
#include "holdall/sharding/open_vocabularies.h"
#include "holdall/sharding/sharded_tables.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

using Ids = std::vector<std::int64_t>;

// The rules of docs/open-vocabularies.md, with a search of all rows for each eviction.
class PlainMap {
 public:
  PlainMap(std::size_t capacity, const Admission& admission) : capacity_(capacity), admission_(admission) {}

  std::vector<std::int32_t> admit(const Ids& ids, const std::deque<RowBatch>& held = {}) {
    std::set<std::int32_t> in_use;
    for (const RowBatch& batch : held) in_use.insert(batch.rows->begin(), batch.rows->end());
    ++now_;
    for (const std::int64_t id : ids) {
      ++known_[id].count;
      known_[id].last_use = now_;
    }
    for (const std::int64_t id : ids) {
      if (known_[id].row == 0 && known_[id].count >= admission_.min_count) give_row(id, in_use);
    }
    const std::vector<std::int32_t> rows = find(ids);
    if (known_.size() - owners_.size() > 65536) forget();
    return rows;
  }

  std::vector<std::int32_t> find(const Ids& ids) const {
    std::vector<std::int32_t> rows;
    for (const std::int64_t id : ids) rows.push_back(known_.contains(id) ? known_.at(id).row : 0);
    return rows;
  }

  std::size_t known() const { return known_.size(); }

 private:
  struct Entry {
    std::int64_t count = 0;
    std::int64_t last_use = 0;
    std::int32_t row = 0;
  };

  void give_row(std::int64_t id, const std::set<std::int32_t>& in_use) {
    if (owners_.size() < capacity_) {
      owners_.push_back(id);
      known_[id].row = static_cast<std::int32_t>(owners_.size());
      return;
    }
    const bool by_age = admission_.eviction == Eviction::age;
    std::array<std::int64_t, 3> lowest = {INT64_MAX};
    for (const std::int64_t owner : owners_) {
      const auto [count, last_use, row] = known_[owner];
      if (last_use < now_ && !in_use.contains(row))
        lowest = std::min(lowest, {by_age ? last_use : count, by_age ? count : last_use, owner});
    }
    if (lowest[0] == INT64_MAX || (!by_age && lowest[0] > known_[id].count)) return;
    known_[id].row = std::exchange(known_[lowest[2]].row, 0);
    owners_[known_[id].row - 1] = id;
  }

  void forget() {
    std::set<std::pair<std::int64_t, std::int64_t>> waiting;
    for (const auto& [id, entry] : known_) {
      if (entry.row == 0) waiting.emplace(entry.last_use, id);
    }
    for (; waiting.size() > 32768; waiting.erase(waiting.begin())) known_.erase(waiting.begin()->second);
  }

  std::size_t capacity_;
  Admission admission_;
  std::map<std::int64_t, Entry> known_;
  Ids owners_;
  std::int64_t now_ = 0;
};

// Skewed, drifting, and spread over all 64 bits, with 0 among them.
Ids draw_ids(detail::RandomStream& random, std::size_t count, std::uint64_t kinds, std::uint64_t drift) {
  Ids ids(count);
  for (std::int64_t& id : ids)
    id = static_cast<std::int64_t>(detail::mix64(drift + random.below(1 + random.below(kinds))));
  return ids;
}

TEST(OpenVocabularies, GiveTheRowsOfAPlainMap) {
  for (int seed = 0; seed < trials(48); ++seed) {
    SCOPED_TRACE(seed);
    detail::RandomStream random(seed);
    const std::int64_t capacity = std::array{1, 7, 60}.at(seed % 3);
    const Admission admission{1 + seed / 2 % 3, static_cast<Eviction>(seed % 2)};
    EmbeddingTables tables({{.rows = capacity + 1, .dim = 2}});
    OpenVocabularies open(tables, {admission});
    PlainMap plain(capacity, admission);
    std::deque<RowBatch> held;
    for (int step = 0; step < 150; ++step) {
      const Ids ids = draw_ids(random, random.below(25), 3 * capacity + 5, step / 4);
      const Ids offsets = {0, std::ssize(ids)};
      ASSERT_EQ(*open.find({{ids, offsets}}).rows, plain.find(ids));
      for (const auto most = random.below(4); held.size() > most;)
        held.erase(held.begin() + static_cast<int>(random.below(held.size())));
      const std::vector<std::int32_t> expected = plain.admit(ids, held);
      ASSERT_EQ(*held.emplace_back(open.admit({{ids, offsets}})).rows, expected) << "in step " << step;
      if (step % 50 != 49) continue;
      held.clear();
      open.restore(open.state());
    }
  }
}

TEST(OpenVocabularies, ForgetTheOlderHalfOfTooManyWaitingIds) {
  detail::RandomStream random(0);
  EmbeddingTables tables({{.rows = 5000, .dim = 1}});
  OpenVocabularies open(tables, {{.min_count = 4}});
  PlainMap plain(4999, {.min_count = 4});
  for (int step = 0; step < 12; ++step) {
    const Ids ids = draw_ids(random, 10000, 400000, 0);
    ASSERT_EQ(*open.admit({{ids, Ids{0, 10000}}}).rows, plain.admit(ids));
  }
  EXPECT_EQ(open.state().front().keys.size(), plain.known());
  EXPECT_LT(plain.known(), 65536);
}

TEST(OpenVocabularies, KeepTextsWithOneHashApart) {
  detail::OpenVocabulary vocabulary(2, {}, true);
  const std::array<std::int64_t, 3> keys = {5, 5, 5};
  std::array<std::int32_t, 3> rows{};
  std::vector<detail::FreshRow> fresh;
  std::array<std::string_view, 3> texts = {"a", "b", "a"};
  const std::array run = {detail::IdRun{keys.data(), texts.data(), rows.data(), 3}};
  vocabulary.admit(run, {1}, fresh);
  EXPECT_THAT(rows, ElementsAre(1, 2, 1));
  texts = {"c", "c", "a"};
  vocabulary.admit(run, {2}, fresh);
  texts = {"a", "b", "c"};
  vocabulary.find(run.front());
  EXPECT_THAT(rows, ElementsAre(1, 0, 2));
}

TEST(OpenVocabularies, AReusedRowStartsAsANewOneDoes) {
  const auto trained_on = [](const Ids& ids) {
    EmbeddingTables tables({{.rows = 2, .dim = 37, .init_bound = 0}}, {.kind = OptimizerKind::adagrad});
    OpenVocabularies open(tables, {{}});
    std::vector<float> output;
    for (const std::int64_t id : ids) {
      const Ids offsets = {0, 1};
      const RowBatch rows = open.admit({{Ids{id}, offsets}});
      tables.backward(output = tables.forward(rows));
    }
    output.insert(output.end(), tables.optimizer_state(0)[0].begin(), tables.optimizer_state(0)[0].end());
    return output;
  };
  EXPECT_EQ(trained_on({7, 7, -9, -9}), trained_on({-9, -9}));
  EXPECT_NE(trained_on({7, 7}), trained_on({-9, -9}));
}

TEST(OpenVocabularies, SpareRowsWithAnAccumulatedGradientAndRefuseBadBatches) {
  EmbeddingTables tables({{.rows = 2, .dim = 1}});
  OpenVocabularies open(tables, {{}});
  const Ids offsets = {0, 1};
  EXPECT_THAT(error_of([&] { open.admit({{Ids{1}, Ids{0, 2}}}); }), HasSubstr("offsets 0 to 2"));
  EXPECT_EQ(open.size(0), 0);
  tables.accumulate(tables.forward(open.admit({{Ids{1}, offsets}})));
  EXPECT_EQ(open.admit({{Ids{2}, offsets}}).indices[0], 0);
  tables.apply_accumulated();
  EXPECT_EQ(open.admit({{Ids{2}, offsets}}).indices[0], 1);
}

// Each rank has one bag for each table, of that rank's ids among those of the step.
std::vector<float> train_open(EmbeddingOperator& tables, IdKind kind, int first_rank, int ranks) {
  OpenVocabularies open(tables, std::vector(4, Admission{.min_count = 2, .init_bound = 1}), kind);
  std::vector<float> outputs;
  for (int step = 0; step < 40; ++step) {
    Ids ids;
    Ids offsets = {0};
    for (int bag = 0; bag < 4 * ranks; ++bag) {
      detail::RandomStream random(detail::random_bits(step, bag / ranks, first_rank + bag % ranks));
      std::ranges::copy(draw_ids(random, random.below(6), 12, step), std::back_inserter(ids));
      offsets.push_back(std::ssize(ids));
    }
    std::vector<std::string> texts;
    for (const std::int64_t id : ids) texts.push_back(id == 0 ? "" : std::to_string(id));
    const std::vector<std::string_view> views(texts.begin(), texts.end());
    const IdBatch batch = kind == IdKind::text ? IdBatch{{{}, offsets}, views} : IdBatch{{ids, offsets}};
    const RowBatch rows = step % 5 == 4 ? open.find(batch) : open.admit(batch);
    const std::vector<float> output = tables.forward(rows);
    if (step % 5 != 4) tables.backward(output);
    outputs.insert(outputs.end(), output.begin(), output.end());
  }
  for (std::size_t table = 0; table < 4; ++table) {
    const AdmittedIds all = open.ids(table);
    EXPECT_EQ(std::set(all.rows.begin(), all.rows.end()).size(), open.size(table));
    EXPECT_EQ(all.texts.size(), kind == IdKind::text ? all.rows.size() : 0);
    EXPECT_EQ(open.size(table) == 15, table != 1);
  }
  return outputs;
}

TEST(OpenVocabularies, OnRanksLearnWhatOneProcessDoes) {
  // The table that is sharded by row evicts on each rank by itself, so it gets room for all.
  std::vector<Table> shapes(4, {.rows = 16, .dim = 6, .init_bound = 0});
  shapes[1].rows = 200;
  const Optimizer optimizer{.kind = OptimizerKind::adagrad, .learning_rate = 0.1F, .eps = 0.1F};
  for (const IdKind kind : {IdKind::number, IdKind::text}) {
    EmbeddingTables whole(shapes, optimizer);
    const std::vector<float> expected = train_open(whole, kind, 0, 3);
    on_ranks(3, [&](const distributed::ProcessGroup& group) {
      using enum ShardingKind;
      ShardedEmbeddingTables tables(group, shapes, optimizer, {},
                                    {{table, {2}}, {row, {1, 0, 2}}, {column, {0, 1}}, {replicated, {}}});
      const std::vector<float> actual = train_open(tables, kind, group.rank(), 1);
      for (std::size_t i = 0; i < actual.size(); ++i)
        ASSERT_NEAR(actual[i], expected[(i / 24 * 3 + group.rank()) * 24 + i % 24], 1e-4) << i;
    });
  }
}

TEST(OpenVocabularies, SpareARowThatAnotherRankStillNeeds) {
  on_ranks(2, [&](const distributed::ProcessGroup& group) {
    ShardedEmbeddingTables tables(group, {{.rows = 3, .dim = 1}}, {}, {}, {{ShardingKind::table, {0}}});
    OpenVocabularies open(tables, {{}});
    const Ids offsets = {0, 1};
    RowBatch kept = open.admit({{Ids{1}, offsets}});
    if (group.rank() == 0) kept = {};
    for (const std::int64_t id : {2, 3, 4}) open.admit({{Ids{id}, offsets}});
    EXPECT_THAT(open.ids(0).keys, ElementsAre(1, 4));
    kept = {};
    open.admit({{Ids{5}, offsets}});
    EXPECT_THAT(open.ids(0).keys, ElementsAre(5, 4));
  });
}

TEST(OpenVocabularies, ABadBatchOnOneRankIsAnErrorOnAll) {
  on_ranks(2, [&](const distributed::ProcessGroup& group) {
    ShardedEmbeddingTables tables(group, {{.rows = 9, .dim = 1}}, {}, {}, {{ShardingKind::row, {0, 1}}});
    OpenVocabularies open(tables, {{}});
    EXPECT_THAT(error_of([&] { open.admit({{Ids{1}, Ids{0, 1 + group.rank()}}}); }),
                HasSubstr("offsets 0 to 2"));
    EXPECT_EQ(open.size(0), 0);
    for (std::int64_t id = 0; id < 40; ++id)
      EXPECT_THAT(*open.admit({{Ids{id}, Ids{0, 1}}}).rows,
                  ElementsAre(AllOf(testing::Gt(0), testing::Lt(9))));
    EXPECT_EQ(open.size(0), 8);
  });
}

}  // namespace
}  // namespace holdall::test
