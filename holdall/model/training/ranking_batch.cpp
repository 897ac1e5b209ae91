#include "holdall/model/training/ranking_batch.h"

#include <cmath>

#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

// No item has this number. Among a query's inputs it stands for the user's own vector at first.
constexpr std::uint32_t kNoItem = UINT32_MAX;

}  // namespace

RankingExamples::RankingExamples(const Histories& histories, std::size_t items, const ModelOptions& options,
                                 bool has_user_vectors)
    : histories_(histories), options_(options), has_user_vectors_(has_user_vectors), slots_(items, kNoItem) {
  for (std::uint32_t user = 0; user < histories.users(); ++user) {
    starts_.push_back(positives_.size());
    histories.add_positives(user, positives_);
    auto end = static_cast<std::uint32_t>(positives_.size() - starts_.back());
    // The latest items get a whole window. Neighbouring windows share an item, as target and as input.
    while (end > 1) {
      const std::uint32_t length =
          options.kind == ModelKind::sasrec ? std::min<std::uint32_t>(end, options.max_history + 1) : end;
      windows_.push_back({user, end - length, length});
      end -= length - 1;
    }
  }
}

// Some items are left out of the input, and those are the targets.
void RankingExamples::add_set(const Window& window, std::uint64_t key, RankingBatch& batch) const {
  const std::span<const std::uint32_t> items = positives_in(window);
  RandomStream random(key);
  const std::size_t surely_target = random.below(items.size());
  const std::size_t surely_input = (surely_target + 1 + random.below(items.size() - 1)) % items.size();
  for (std::size_t at = 0; at < items.size(); ++at) {
    const bool is_target = at == surely_target || (random.uniform() < options_.dropout && at != surely_input);
    (is_target ? batch.targets : batch.inputs).uses.push_back({items[at]});
  }
  if (has_user_vectors_) batch.inputs.uses.push_back({kNoItem});
  // A busy user counts more than a rare one, but not in proportion.
  const std::span<RowBags::Use> targets = std::span(batch.targets.uses).subspan(batch.targets.offsets.back());
  for (RowBags::Use& target : targets) target.factor = 1 / std::sqrt(static_cast<float>(targets.size()));
  batch.inputs.end_bag();
  batch.targets.end_bag();
  batch.places.push_back(0);
}

void RankingExamples::add_sequence(const Window& window, std::uint64_t key, RankingBatch& batch) const {
  const std::span<const std::uint32_t> items = positives_in(window);
  for (std::uint32_t at = 0; at + 1 < items.size(); ++at) {
    batch.inputs.uses.push_back({items[at]});
    if (has_user_vectors_) batch.inputs.uses.push_back({kNoItem});
    batch.inputs.end_bag();
    batch.targets.uses.push_back({items[at + 1]});
    batch.targets.end_bag();
    batch.places.push_back(at);
    batch.dropout_keys.push_back({key, at});
  }
}

void RankingExamples::number_vectors(RankingBatch& batch) {
  const auto number = [&](RowBags& bags) {
    for (RowBags::Use& use : bags.uses) {
      if (use.row == kNoItem) continue;
      if (slots_[use.row] == kNoItem) {
        slots_[use.row] = static_cast<std::uint32_t>(batch.items.size());
        batch.items.push_back(use.row);
      }
      use.row = slots_[use.row];
    }
  };
  number(batch.targets);
  batch.scored_items = batch.items.size();
  number(batch.inputs);
  for (std::size_t query = 0; has_user_vectors_ && query < batch.queries(); ++query)
    batch.inputs.uses[batch.inputs.offsets[query + 1] - 1].row =
        static_cast<std::uint32_t>(batch.items.size()) + batch.windows[query];
  for (const std::uint32_t item : batch.items) slots_[item] = kNoItem;
}

void RankingExamples::assemble(std::span<const Window> windows, std::uint64_t key, RankingBatch& batch) {
  for (RowBags* bags : {&batch.hits, &batch.inputs, &batch.targets}) bags->clear();
  for (auto* list : {&batch.users, &batch.windows, &batch.places}) list->clear();
  batch.dropout_keys.clear();
  for (std::uint32_t slot = 0; slot < batch.items.size(); ++slot) slots_[batch.items[slot]] = slot;
  for (const Window& window : windows) {
    const std::uint64_t its_key = random_bits(key, window.user, window.first);
    options_.kind == ModelKind::sasrec ? add_sequence(window, its_key, batch)
                                       : add_set(window, its_key, batch);
    batch.windows.resize(batch.queries(), static_cast<std::uint32_t>(batch.users.size()));
    batch.users.push_back(window.user);
    for (const std::uint32_t item : histories_.seen_by(window.user)) {
      if (slots_[item] != kNoItem) batch.hits.uses.push_back({slots_[item]});
    }
    batch.hits.end_bag();
  }
  number_vectors(batch);
}

}  // namespace holdall::detail
