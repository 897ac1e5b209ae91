#include "holdall/data/interactions/interaction_data.h"

#include <algorithm>

#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

// Each costs a search of the whole catalogue in every epoch, and what is held back is not learnt. A user with
// one target tells less than one with several.
constexpr double kValidationUsers = 4000;
constexpr double kValidationUsersWithOrder = 8000;

}  // namespace

Targets::Targets(std::vector<Interaction> log) : pairs(std::move(log)) {
  const auto ids = [](const Interaction& its) { return std::pair(its.user, its.item); };
  std::erase_if(pairs, [](const Interaction& its) { return !its.is_positive; });
  std::ranges::sort(pairs, {}, ids);
  pairs.erase(std::ranges::unique(pairs, {}, ids).begin(), pairs.end());
}

void InteractionData::hold_back(const Encoder& encoder, double share, std::uint64_t seed,
                                const Histories* earlier) {
  const std::vector<std::uint64_t>& users = users_of(encoder).keys();
  const std::vector<std::uint64_t>& items = items_of(encoder).keys();
  const bool is_ordered = has_order();
  // The places that may be held back, and the number of all positives.
  const auto choices_of = [&](std::size_t user) {
    std::vector<std::int64_t> places;
    for (std::int64_t at = all->offsets[user]; at < all->offsets[user + 1]; ++at) {
      if (all->is_positive[at] != 0) places.push_back(at);
    }
    const std::size_t positives = places.size();
    if (is_ordered && positives != 0) places = {places.back()};
    const auto learnt = earlier != nullptr ? earlier->learnt_by(user) : std::vector<std::uint32_t>();
    std::erase_if(places, [&](std::int64_t at) {
      return positives == 1 || std::ranges::binary_search(learnt, all->items[at]);
    });
    return std::pair(places, positives);
  };
  double eligible = 0;
  for (std::size_t user = 0; user < users.size(); ++user) eligible += choices_of(user).first.empty() ? 0 : 1;
  const double user_share =
      share == 0 ? 0 : (is_ordered ? kValidationUsersWithOrder : kValidationUsers) / std::max(eligible, 1.0);
  Mask kept(all->items.size(), 1);
  std::vector<Interaction> held;
  for (std::size_t user = 0; user < users.size(); ++user) {
    const std::uint64_t key = random_bits(seed, 'h', users[user]);
    if (unit_interval(key) >= user_share) continue;
    auto [places, left] = choices_of(user);
    for (const std::int64_t at : places) {
      const std::uint64_t item = items[all->items[at]];
      if (left == 1 || (!is_ordered && unit_interval(add_coordinate(key, item)) >= share)) continue;
      --left;
      kept[at] = 0;
      all->held_back.push_back(at);
      held.push_back({users[user], item});
    }
  }
  trained = all->select(kept);
  valid = Targets(std::move(held));
}

bool InteractionData::has_order() const {
  std::size_t ordered = 0;
  std::size_t unordered = 0;
  for (std::size_t user = 0; !all->times.empty() && user < all->users(); ++user) {
    const std::int64_t first = all->offsets[user];
    const std::int64_t last = all->offsets[user + 1] - 1;
    if (last > first) ++(all->times[first] < all->times[last] ? ordered : unordered);
  }
  return ordered > unordered;
}

}  // namespace holdall::detail
