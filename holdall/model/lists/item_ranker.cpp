#include "holdall/model/lists/item_ranker.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/model/lists/tower_lookup.h"

namespace holdall::detail {
namespace {

SearchIndex index_of_items(const InferenceModel& model, const Catalogue& catalogue,
                           std::span<const std::int64_t> popularity) {
  constexpr std::size_t kPiece = 8192;
  const std::size_t dim = model.options.dim;
  const Scratch<float> all(catalogue.size() * (dim + 1));
  const Matrix vectors{all.data(), catalogue.size(), dim, dim + 1};
  const double mean = std::accumulate(popularity.begin(), popularity.end(), 0.0) /
                      static_cast<double>(items_of(model.encoder).keys().size());
  for (std::size_t item = 0; item < catalogue.size(); ++item)
    vectors[item][dim] =
        model.options.popularity.value_or(0) *
        static_cast<float>(std::log((1 + static_cast<double>(popularity[item])) / (1 + mean)));
  TowerLookup tower(model);
  std::vector<std::uint32_t> numbers;
  std::vector<float> factors(kPiece);
  for (std::size_t first = 0; first < catalogue.size(); first += kPiece) {
    numbers.resize(std::min(kPiece, catalogue.size() - first));
    std::iota(numbers.begin(), numbers.end(), first);
    normalise(tower.look_up({&catalogue.features(), numbers}), vectors.some_rows(first, numbers.size()), 1,
              kUntrainedLength, factors.data());
  }
  if (!are_finite(all.span()))
    fail<Error>("an item's vector is NaN or infinite; train with a lower sparse.learning_rate");
  return {all.span(), static_cast<std::int64_t>(dim + 1), {.method = SearchMethod::exact}};
}

}  // namespace

ItemRanker::ItemRanker(const InferenceModel& its_model, const Catalogue& its_catalogue,
                       const Histories& histories)
    : model(its_model),
      catalogue(its_catalogue),
      popularity(histories.popularity(catalogue.size())),
      index(index_of_items(model, catalogue, popularity)),
      histories_(histories) {
  std::vector<std::int64_t> all(catalogue.size());
  std::iota(all.begin(), all.end(), 0);
  most_popular_ = by_popularity(std::move(all));
}

std::vector<std::int64_t> ItemRanker::by_popularity(std::vector<std::int64_t> items) const {
  std::ranges::sort(items, {}, [&](std::int64_t item) { return std::pair(-popularity[item], item); });
  items.erase(std::ranges::unique(items).begin(), items.end());
  return items;
}

UserState ItemRanker::state_of(std::uint64_t user, std::span<const Interaction> added,
                               bool keeps_seen) const {
  UserState state{user};
  if (const std::uint32_t row = users_of(model.encoder).row(user); row != 0) {
    histories_.add_positives(row - 1, state.positives);
    state.excluded.assign(histories_.seen_by(row - 1).begin(), histories_.seen_by(row - 1).end());
  }
  // As in training, an item counts once, where it first came.
  std::unordered_set<std::uint32_t> liked;
  if (!added.empty()) liked.insert(state.positives.begin(), state.positives.end());
  for (const Interaction& its : added) {
    const std::optional<std::uint32_t> item = catalogue.number_of(its.item);
    state.unknown_items += item ? 0 : 1;
    if (item) state.excluded.push_back(*item);
    if (item && its.is_positive && liked.insert(*item).second) state.positives.push_back(*item);
  }
  if (keeps_seen) state.excluded.clear();
  return state;
}

std::vector<float> ItemRanker::vectors_of(std::span<const UserState> users) const {
  const ModelOptions& options = model.options;
  const bool is_sequence = options.kind == ModelKind::sasrec;
  const auto inputs_of_user = [&](const UserState& user) {
    const std::span<const std::uint32_t> all = user.positives;
    return is_sequence ? all.last(std::min<std::size_t>(all.size(), options.max_history)) : all;
  };
  std::vector<std::uint32_t> items;
  std::vector<std::uint64_t> keys;
  for (const UserState& user : users) {
    std::ranges::copy(inputs_of_user(user), std::back_inserter(items));
    keys.push_back(user.key);
  }
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  const EntityFeatures features(model.encoder, model.encoder.schema.user_column.value_or(0), keys);
  std::vector<std::uint32_t> numbers(users.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  TowerLookup tower(model);
  const Matrix looked_up = tower.look_up({&catalogue.features(), items}, {&features, numbers});

  const std::size_t dim = options.dim;
  std::vector<float> vectors(users.size() * (dim + 1), 1);
  parallel_ranges(std::ssize(users), 32, [&](std::size_t begin, std::size_t end) {
    Tile tile{.parameters = model.parameters.data()};
    Scratch<float> memory;
    RowBags bags;
    std::vector<std::uint32_t> places;
    // Each user is a tile, so that no vector depends on the others.
    for (std::size_t user = begin; user < end; ++user) {
      const std::span<const std::uint32_t> inputs = inputs_of_user(users[user]);
      if (inputs.empty()) continue;
      bags.clear();
      for (std::size_t at = 0; at < inputs.size(); ++at) {
        bags.uses.push_back(
            {static_cast<std::uint32_t>(std::ranges::lower_bound(items, inputs[at]) - items.begin())});
        if (!is_sequence && at + 1 != inputs.size()) continue;
        // A set gives the same bits in any order.
        if (!is_sequence) std::ranges::sort(bags.uses, {}, &RowBags::Use::row);
        if (!features.features.empty())
          bags.uses.push_back({static_cast<std::uint32_t>(items.size() + user)});
        bags.end_bag();
      }
      places.resize(tile.rows = bags.size());
      std::iota(places.begin(), places.end(), 0);
      const Matrix rows = matrix_in(memory, tile.rows, dim);
      sum_bags(bags, 0, looked_up, rows, Write::replace);
      model.tower->forward(tile, places, 1, rows);
      std::copy_n(rows[tile.rows - 1], dim, &vectors[user * (dim + 1)]);
    }
  });
  return vectors;
}

TopK ItemRanker::rank(std::span<const UserState> users, std::int64_t k, Candidates candidates,
                      const SearchIndex& search) const {
  const std::size_t dim = index.dim();
  const std::vector<float> vectors = vectors_of(users);
  std::vector<float> queries;
  std::vector<std::int64_t> excluded;
  std::vector<std::int64_t> offsets = {0};
  std::vector<UserState> newcomers;
  for (std::size_t user = 0; user < users.size(); ++user) {
    if (users[user].positives.empty()) {
      newcomers.push_back(users[user]);
      continue;
    }
    std::copy_n(&vectors[user * dim], dim, std::back_inserter(queries));
    excluded.insert(excluded.end(), users[user].excluded.begin(), users[user].excluded.end());
    offsets.push_back(std::ssize(excluded));
  }
  const std::array found = {search.search(queries, k, {excluded, offsets, candidates}),
                            rank_by_popularity(newcomers, k, candidates)};
  std::array<std::int64_t, 2> taken{};
  TopK top{k};
  for (const UserState& user : users) {
    const std::size_t source = user.positives.empty() ? 1 : 0;
    std::copy_n(&found.at(source).items[taken.at(source)], k, std::back_inserter(top.items));
    std::copy_n(&found.at(source).scores[taken.at(source)], k, std::back_inserter(top.scores));
    taken.at(source) += k;
  }
  return top;
}

TopK ItemRanker::rank_by_popularity(std::span<const UserState> users, std::int64_t k,
                                    Candidates candidates) const {
  TopK top{k, std::vector<std::int64_t>(users.size() * k, -1),
           std::vector<float>(users.size() * k, -INFINITY)};
  if (users.empty()) return top;
  const std::vector<std::int64_t> chosen =
      candidates ? by_popularity({candidates->begin(), candidates->end()}) : std::vector<std::int64_t>();
  const std::vector<std::int64_t>& order = candidates ? chosen : most_popular_;
  const auto known_users = static_cast<float>(std::max<std::size_t>(histories_.users(), 1));
  parallel_ranges(std::ssize(users), 64, [&](std::size_t begin, std::size_t end) {
    for (std::size_t user = begin; user < end; ++user) {
      std::vector<std::int64_t> excluded = users[user].excluded;
      std::ranges::sort(excluded);
      std::size_t place = user * k;
      for (auto item = order.begin(); item != order.end() && place < (user + 1) * k; ++item) {
        if (std::ranges::binary_search(excluded, *item)) continue;
        top.items[place] = *item;
        top.scores[place++] = static_cast<float>(popularity[*item]) / known_users;
      }
    }
  });
  return top;
}

void sort_by_user(std::vector<Interaction>& log) {
  std::ranges::stable_sort(log, {}, [](const Interaction& its) { return std::pair(its.user, its.time); });
}

std::span<const Interaction> rows_of_user(std::span<const Interaction> log, std::uint64_t user) {
  return std::ranges::equal_range(log, user, {}, &Interaction::user);
}

}  // namespace holdall::detail
