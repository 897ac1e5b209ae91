#include "holdall/data/vocabulary/vocabulary_shard.h"

#include <algorithm>
#include <functional>

#include "holdall/base/parallel.h"

namespace holdall::detail {

VocabularyShard VocabularyShard::of_commonest(const Ranks& ranks, CommonKeys common, std::int64_t max_size) {
  common.keys = send_to_key_ranges(ranks, "deal_vocabulary()", std::move(common.keys));
  const std::int64_t all_uses = common.all_uses;
  std::vector<std::int64_t> own_counts;
  std::vector<std::uint64_t> own_keys = commonest_keys(std::move(common), max_size, own_counts);
  std::vector<ValueRun> own_runs;
  for (const std::int64_t count : std::span(own_counts).subspan(1)) extend_runs(own_runs, {count, 1});
  const MergedOrder order(ranks, own_runs, max_size);

  VocabularyShard shard{.counts = {{all_uses, 1}}};
  for (const ValueRun& run : order.runs) {
    shard.counts.front().value -= run.value * run.length;
    shard.counts.push_back(run);
  }
  shard.rows.reserve(order.places.size() + 1);
  for (const std::uint32_t place : order.places) shard.rows.push_back(place + 1);
  own_keys.resize(order.places.size());
  own_keys.shrink_to_fit();
  shard.keys = Vocabulary(std::move(own_keys));
  return shard;
}

Lists<std::uint32_t> look_up_rows(const Ranks& ranks, std::span<const VocabularyShard* const> shards,
                                  const Lists<std::uint64_t>& keys) {
  const int size = ranks.group().size();
  const std::size_t tables = shards.size();
  // A question has the number of keys for each table, and then those keys.
  Lists<std::uint64_t> questions(size, std::vector<std::uint64_t>(tables));
  for (std::size_t table = 0; table < tables; ++table) {
    for (const std::uint64_t key : keys[table]) {
      std::vector<std::uint64_t>& question = questions[rank_of_key(key, size)];
      ++question[table];
      question.push_back(key);
    }
  }
  questions = all_to_all(ranks.group(), "ask_for_rows()", questions);

  Lists<std::uint32_t> answers(size);
  parallel_for(size, [&](std::size_t rank) {
    std::span<const std::uint64_t> rest = std::span(questions[rank]).subspan(tables);
    answers[rank].reserve(rest.size());
    for (std::size_t table = 0; table < tables; rest = rest.subspan(questions[rank][table++])) {
      if (shards[table] == nullptr) continue;
      for (const std::uint32_t own : shards[table]->keys.rows_of(rest.first(questions[rank][table])))
        answers[rank].push_back(shards[table]->rows[own]);
    }
  });
  answers = all_to_all(ranks.group(), "answer_with_rows()", answers);

  Lists<std::uint32_t> rows(tables);
  std::vector<std::size_t> taken(size);
  for (std::size_t table = 0; table < tables; ++table) {
    rows[table].reserve(keys[table].size());
    for (const std::uint64_t key : keys[table]) {
      const int rank = rank_of_key(key, size);
      rows[table].push_back(answers[rank][taken[rank]++]);
    }
  }
  return rows;
}

}  // namespace holdall::detail
