#include "holdall/sharding/open_vocabularies.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/distributed/exchange.h"
#include "holdall/distributed/group_state.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/fresh_rows.h"
#include "holdall/embedding/layout.h"
#include "holdall/embedding/table_storage.h"
#include "holdall/io/checksum.h"
#include "holdall/sharding/id_owners.h"
#include "holdall/sharding/open_passes.h"
#include "holdall/sharding/sharded_tables.h"

namespace holdall {
namespace detail {
namespace {

using RunsByTable = std::vector<std::vector<IdRun>>;
using FreshByTable = std::vector<std::vector<FreshRow>>;

template <class T>
bool never_falls(const void* offsets, std::size_t count) {
  const auto* const values = static_cast<const T*>(offsets);
  T falls = 0;
  for (std::size_t i = 1; i < count; ++i) falls |= values[i] < values[i - 1] ? 1 : 0;
  return falls == 0;
}

bool has_good_offsets(const Batch& batch) {
  const IndexSpan& offsets = batch.offsets;
  return offsets[0] == 0 && offsets[offsets.size() - 1] == static_cast<std::int64_t>(batch.indices.size()) &&
         (offsets.is_int64() ? never_falls<std::int64_t>(offsets.data(), offsets.size())
                             : never_falls<std::int32_t>(offsets.data(), offsets.size()));
}

// A batch's ids by table, with room for their rows.
struct SortedIds {
  SortedIds(const IdBatch& given, const EmbeddingOperator& tables, IdKind kind)
      : runs(tables.tables().size()) {
    if (kind == IdKind::text ? given.indices.size() != 0 : !given.texts.empty())
      fail("the ids of these tables are {}", kind == IdKind::text ? "texts" : "numbers");
    Batch batch = given;
    if (kind == IdKind::text || !given.indices.is_int64()) {
      keys.resize(given.texts.size() + given.indices.size());
      for (std::size_t i = 0; i < keys.size(); ++i)
        keys[i] = kind == IdKind::text
                      ? static_cast<std::int64_t>(hash_of(std::as_bytes(std::span(given.texts[i])), 0))
                      : given.indices[i];
      batch.indices = keys;
    }
    std::vector<BagRange> ranges;
    lay_out(batch, tables.tables(), tables.options(), ranges);
    if (!has_good_offsets(batch)) throw ValueError(first_violation(batch, tables.tables(), ranges));
    rows->resize(batch.indices.size());
    for (const BagRange& range : ranges) {
      const std::int64_t first = batch.offsets[range.first_bag];
      runs[range.table].push_back({static_cast<const std::int64_t*>(batch.indices.data()) + first,
                                   given.texts.empty() ? nullptr : given.texts.data() + first,
                                   rows->data() + first,
                                   static_cast<std::size_t>(batch.offsets[range.end_bag] - first)});
    }
  }

  RowBatch in_place_of(const Batch& batch) const {
    return {{*rows, batch.offsets, batch.weights, batch.batch_sizes}, rows};
  }

  std::vector<std::int64_t> keys;
  std::shared_ptr<std::vector<std::int32_t>> rows = std::make_shared<std::vector<std::int32_t>>();
  RunsByTable runs;
};

// Calls `body(table)` on all threads, the busiest table first.
template <class Body>
void for_each_table(const RunsByTable& runs, const Body& body) {
  std::vector<std::pair<std::size_t, std::size_t>> loads;
  std::size_t all = 0;
  for (std::size_t table = 0; table < runs.size(); ++table) {
    std::size_t ids = 0;
    for (const IdRun& run : runs[table]) ids += run.count;
    if (ids != 0) loads.emplace_back(ids, table);
    all += ids;
  }
  std::ranges::sort(loads, std::greater());
  parallel_for(std::ssize(loads), all < 4096 ? 1 : get_num_threads(),
               [&](std::int64_t task, int) { body(loads[task].second); });
}

}  // namespace
}  // namespace detail

using detail::fail;

class OpenVocabularies::Impl {
 public:
  Impl(EmbeddingOperator& its_tables, std::vector<Admission> its_admissions, IdKind its_kind)
      : tables(its_tables), admissions(std::move(its_admissions)), kind(its_kind) {
    const std::vector<Table>& shapes = tables.tables();
    std::vector<Placement> placements(shapes.size());
    if (const auto* const sharded = dynamic_cast<const ShardedEmbeddingTables*>(&tables)) {
      placements = sharded->placements();
      channel = detail::duplicate(sharded->group(), "vocabularies");
      std::string settings = kind == IdKind::text ? "texts" : "numbers";
      for (const Admission& its : admissions)
        settings += fmt::format(" {} {} {}", its.min_count, name_of(its.eviction), its.init_bound);
      detail::agree(channel, fmt::format("OpenVocabularies(settings={})", detail::text_checksum(settings)));
    } else if (dynamic_cast<const EmbeddingTables*>(&tables) == nullptr) {
      fail("open vocabularies need EmbeddingTables or ShardedEmbeddingTables");
    }
    if (admissions.size() != shapes.size())
      fail("there are {} admissions for {} tables", admissions.size(), shapes.size());
    for (std::size_t table = 0; table < shapes.size(); ++table) {
      const std::string label = detail::table_label(shapes, table);
      if (shapes[table].rows < 2 || shapes[table].rows > INT32_MAX)
        fail("{} has {} rows; an open one needs from 2 to {}", label, shapes[table].rows, INT32_MAX);
      if (const float bound = admissions[table].init_bound; std::isnan(bound) || bound < 0 || bound > 65504)
        fail("{} has init_bound {}; it needs one from 0 to 65504", label, bound);
      owners.emplace_back(placements[table], table, shapes[table].rows, channel.size(), channel.rank());
      vocabularies.emplace_back(owners.back().capacity(), admissions[table], kind == IdKind::text);
    }
  }

  detail::SortedIds sorted(const IdBatch& batch) const {
    if (channel.size() == 1) return {batch, tables, kind};
    return detail::GroupState::of(channel).checked([&] { return detail::SortedIds(batch, tables, kind); });
  }

  // Has `serve(runs, all ranks' notes)` find the rows on the ranks that know the ids. Returns the
  // fresh rows that it found here, and those that other ranks tell of.
  template <class Serve>
  detail::FreshByTable ask_owners(const char* what, const detail::RunsByTable& runs,
                                  std::vector<std::int64_t> notes, const Serve& serve) const {
    if (channel.size() == 1) return serve(runs, notes);
    std::vector<detail::IdRequest> requests(channel.size(), {runs.size(), notes});
    for (std::size_t table = 0; table < runs.size(); ++table) {
      for (const detail::IdRun& run : runs[table]) {
        for (std::size_t i = 0; i < run.count; ++i)
          requests[owners[table].owner_of(run.keys[i])].add(table, run, i);
      }
    }
    std::vector<std::span<const std::int64_t>> parts;
    parts.reserve(requests.size());
    for (detail::IdRequest& request : requests) parts.push_back(request.finish());
    const auto messages = detail::all_to_all(channel, what, parts);

    detail::RunsByTable own_runs(runs.size());
    std::vector<detail::ReceivedIds> received;
    received.reserve(messages.size());
    for (const auto& words : messages)
      std::ranges::copy(received.emplace_back(words, own_runs).notes, std::back_inserter(notes));
    detail::FreshByTable fresh = detail::or_abort(channel, [&] { return serve(own_runs, notes); });
    const std::vector<std::int32_t> news = to_table_rows(own_runs, fresh);
    std::vector<std::span<const std::int32_t>> answers;
    for (detail::ReceivedIds& its : received) {
      its.answer.insert(its.answer.end(), news.begin(), news.end());
      answers.emplace_back(its.answer);
    }
    const auto replies = detail::all_to_all(channel, "send_rows()", answers);
    for (int rank = 0; rank < channel.size(); ++rank) {
      auto rest = requests[rank].take_answer(replies[rank]);
      for (; rank != channel.rank() && !rest.empty(); rest = rest.subspan(4))
        fresh[rest[0]].push_back({std::bit_cast<std::int64_t>(std::array{rest[2], rest[3]}), rest[1]});
    }
    return fresh;
  }

  void start_rows(const detail::FreshByTable& fresh) {
    if (std::ranges::all_of(fresh, &std::vector<detail::FreshRow>::empty)) return;
    const std::vector<HeldShard> shards = tables.shards();
    detail::parallel_for(std::ssize(shards), [&](std::int64_t index) {
      const std::size_t table = shards[index].table;
      for (const detail::FreshRow& its : fresh[table])
        used_rows[table] = std::max(used_rows[table], its.row / shards[index].row_step + 1);
      detail::start_rows(shards[index], tables.tables()[table].precision, fresh[table], tables.options().seed,
                         admissions[table].init_bound);
    });
  }

  std::size_t checked(std::size_t table) const {
    if (table >= owners.size()) fail<IndexError>("there is no table {}: there are {}", table, owners.size());
    return table;
  }

  EmbeddingOperator& tables;
  std::vector<Admission> admissions;
  IdKind kind;
  distributed::ProcessGroup channel;
  std::vector<detail::IdOwners> owners;
  std::vector<detail::OpenVocabulary> vocabularies;
  std::vector<std::int64_t> used_rows = std::vector<std::int64_t>(admissions.size(), 1);
  std::int64_t passes = 0;
  detail::OpenPasses open_passes;

 private:
  // Returns what the other holders must hear: the table, row and key of each fresh row that they share.
  std::vector<std::int32_t> to_table_rows(const detail::RunsByTable& runs,
                                          detail::FreshByTable& fresh) const {
    std::vector<std::int32_t> news;
    for (std::size_t table = 0; table < runs.size(); ++table) {
      for (const detail::IdRun& run : runs[table]) {
        for (std::int32_t& row : std::span(run.rows, run.count)) row = owners[table].table_row(row);
      }
      for (auto& [key, row] : fresh[table]) {
        row = owners[table].table_row(row);
        const auto [low, high] = std::bit_cast<std::array<std::int32_t, 2>>(key);
        if (owners[table].are_rows_shared())
          news.insert(news.end(), {static_cast<std::int32_t>(table), row, low, high});
      }
    }
    return news;
  }
};

OpenVocabularies::OpenVocabularies(EmbeddingOperator& tables, const std::vector<Admission>& admissions,
                                   IdKind kind)
    : impl_(std::make_unique<Impl>(tables, admissions, kind)) {}
OpenVocabularies::~OpenVocabularies() = default;
OpenVocabularies::OpenVocabularies(OpenVocabularies&&) noexcept = default;
OpenVocabularies& OpenVocabularies::operator=(OpenVocabularies&&) noexcept = default;

RowBatch OpenVocabularies::admit(const IdBatch& batch, bool ignores_min_count) {
  const detail::SortedIds ids = impl_->sorted(batch);
  const auto serve = [&](const detail::RunsByTable& runs, const std::vector<std::int64_t>& open) {
    const detail::AdmissionPass pass{++impl_->passes, ignores_min_count};
    auto& given = impl_->open_passes.begin(ids.rows, open, impl_->vocabularies);
    detail::FreshByTable fresh(runs.size());
    detail::for_each_table(runs, [&](std::size_t table) {
      impl_->vocabularies[table].admit(runs[table], pass, fresh[table]);
      for (const detail::IdRun& run : runs[table])
        given[table].insert(given[table].end(), run.rows, run.rows + run.count);
    });
    return fresh;
  };
  impl_->start_rows(impl_->ask_owners(ignores_min_count ? "add_ids()" : "admit_ids()", ids.runs,
                                      impl_->open_passes.needed(impl_->tables.accumulated() != 0), serve));
  return ids.in_place_of(batch);
}

RowBatch OpenVocabularies::find(const IdBatch& batch) const {
  const detail::SortedIds ids = impl_->sorted(batch);
  impl_->ask_owners("find_ids()", ids.runs, {}, [&](const detail::RunsByTable& runs, const auto&) {
    detail::for_each_table(runs, [&](std::size_t table) {
      for (const detail::IdRun& run : runs[table]) impl_->vocabularies[table].find(run);
    });
    return detail::FreshByTable(runs.size());
  });
  return ids.in_place_of(batch);
}

void OpenVocabularies::refuse_batch(std::string_view reason) const {
  if (impl_->channel.size() > 1) detail::GroupState::of(impl_->channel).refuse(reason);
}

std::int64_t OpenVocabularies::size(std::size_t table) const {
  return detail::all_reduce(impl_->channel, impl_->vocabularies[impl_->checked(table)].size());
}

AdmittedIds OpenVocabularies::ids(std::size_t table) const {
  VocabularyState own = impl_->vocabularies[impl_->checked(table)].state();
  own.keys.resize(own.admitted);
  std::vector<std::int32_t> rows(own.admitted);
  std::vector<std::size_t> lengths;
  std::vector<char> letters;
  for (std::int32_t i = 0; i < own.admitted; ++i) {
    rows[i] = impl_->owners[table].table_row(i + 1);
    if (own.texts.empty()) continue;
    lengths.push_back(own.texts[i].size());
    letters.insert(letters.end(), own.texts[i].begin(), own.texts[i].end());
  }
  const auto joined = [&](auto& values) {
    return detail::all_gather(impl_->channel, fmt::format("ids(table={})", table), std::move(values));
  };
  AdmittedIds all{joined(own.keys), {}, joined(rows)};
  const std::vector<char> all_letters = joined(letters);
  const char* next = all_letters.data();
  for (const std::size_t length : joined(lengths))
    all.texts.emplace_back(std::exchange(next, next + length), length);
  return all;
}

std::vector<VocabularyState> OpenVocabularies::state() const {
  std::vector<VocabularyState> state;
  state.reserve(impl_->vocabularies.size());
  for (std::size_t table = 0; table < impl_->vocabularies.size(); ++table)
    state.emplace_back(impl_->vocabularies[table].state()).used_rows = impl_->used_rows[table];
  return state;
}

void OpenVocabularies::restore(std::span<const VocabularyState> state) {
  if (state.size() != impl_->vocabularies.size())
    fail("there are saved vocabularies for {} of {} tables", state.size(), impl_->vocabularies.size());
  std::vector<detail::OpenVocabulary> restored;
  std::int64_t passes = impl_->passes;
  for (std::size_t table = 0; table < state.size(); ++table) {
    try {
      restored.push_back(impl_->vocabularies[table].restored(state[table]));
    } catch (const ValueError& error) {
      fail("{}: {}", detail::table_label(impl_->tables.tables(), table), error.what());
    }
    for (const std::int64_t last_use : state[table].last_uses) passes = std::max(passes, last_use);
  }
  impl_->vocabularies = std::move(restored);
  std::ranges::transform(state, impl_->used_rows.begin(), &VocabularyState::used_rows);
  impl_->passes = passes;
  impl_->open_passes.clear();
}

}  // namespace holdall
