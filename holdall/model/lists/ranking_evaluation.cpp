#include "holdall/model/lists/ranking_evaluation.h"

#include <fmt/core.h>

#include <algorithm>

#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"
#include "holdall/model/objective/ranking_scorer.h"

namespace holdall::detail {
namespace {

constexpr std::int64_t kDeepList = 100;

struct Unserved {
  void add(const UserState& user, std::span<const std::int64_t> known, std::size_t targets) {
    newcomers += user.positives.empty() ? 1 : 0;
    unknown += static_cast<std::int64_t>(targets - known.size());
    std::vector<std::int64_t> excluded = user.excluded;
    std::ranges::sort(excluded);
    seen += std::ranges::count_if(
        known, [&](std::int64_t item) { return std::ranges::binary_search(excluded, item); });
  }

  void warn(const distributed::ProcessGroup& group, const Metrics& metrics, std::int64_t users) const {
    const auto tell = [&](std::int64_t own, std::int64_t all, std::string_view what) {
      if (const std::int64_t count = all_reduce(group, own); count != 0 && group.rank() == 0)
        log(LogLevel::warning, fmt::format("{} of {} {}", format_count(count), format_count(all), what));
    };
    tell(newcomers, users, "users have no history, and get the popular items");
    tell(unknown, metrics.rows, "items to find are unknown to the model, and count as misses");
    tell(seen, metrics.rows,
         "items to find were seen by their users before, so no list has them, and they count as misses");
  }

  std::int64_t newcomers = 0;
  std::int64_t unknown = 0;
  std::int64_t seen = 0;
};

}  // namespace

std::size_t lists_per_round(std::int64_t k) { return std::clamp<std::int64_t>((1 << 20) / k, 1, 3072); }

Metrics evaluate_lists(const ItemRanker& ranker, const RankingEvaluation& evaluation) {
  const distributed::ProcessGroup& group = ranker.model.group;
  const std::size_t catalogue = ranker.catalogue.size();
  const std::int64_t length = std::min<std::int64_t>(
      std::max<std::int64_t>(evaluation.k, evaluation.finds_ndcg_at_100 ? kDeepList : 0),
      static_cast<std::int64_t>(catalogue));
  std::vector<std::span<const Interaction>> all;
  for (std::span<const Interaction> rest = evaluation.targets.pairs; !rest.empty();
       rest = rest.subspan(all.back().size()))
    all.push_back(rows_of_user(rest, rest.front().user));

  RankingScorer own(evaluation.k, catalogue);
  RankingScorer deep(kDeepList, catalogue);
  RankingScorer popular(evaluation.k, catalogue);
  Unserved unserved;
  const std::size_t round = lists_per_round(length) * group.size();
  for (std::size_t first = 0; first < all.size(); first += round) {
    const std::size_t count = std::min(round, all.size() - first);
    const std::size_t begin = count * group.rank() / group.size();
    const auto some =
        std::span(all).subspan(first + begin, count * (group.rank() + 1) / group.size() - begin);
    std::vector<UserState> users;
    for (const auto targets : some)
      users.push_back(ranker.state_of(targets.front().user,
                                      rows_of_user(evaluation.history, targets.front().user), false));
    const TopK lists = ranker.rank(users, length, {}, ranker.index);
    const TopK popular_lists = ranker.rank_by_popularity(users, length, {});
    for (std::size_t user = 0; user < users.size(); ++user) {
      std::vector<std::int64_t> known;
      for (const Interaction& target : some[user]) {
        if (const auto item = ranker.catalogue.number_of(target.item)) known.push_back(*item);
      }
      std::ranges::sort(known);
      for (RankingScorer* scorer : {&own, &deep, &popular})
        scorer->add(
            std::span((scorer == &popular ? popular_lists : lists).items).subspan(user * length, length),
            known, some[user].size());
      if (evaluation.warns) unserved.add(users[user], known, some[user].size());
    }
    if (evaluation.progress)
      evaluation.progress({"ranking", static_cast<double>(first) / static_cast<double>(all.size()),
                           static_cast<std::int64_t>(first)});
  }
  for (RankingScorer* scorer : {&own, &deep, &popular}) scorer->join(group);
  RankingMetrics ranking{own.users(), evaluation.k, own.scores(), own.coverage(), popular.scores()};
  if (evaluation.finds_ndcg_at_100) ranking.ndcg_at_100 = deep.scores().ndcg;
  const Metrics metrics{.rows = evaluation.targets.rows(), .ranking = ranking};
  if (evaluation.warns) unserved.warn(group, metrics, ranking.users);
  return metrics;
}

}  // namespace holdall::detail
