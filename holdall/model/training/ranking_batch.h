// Internal: one step's queries, with their inputs, their targets and their shared negatives.
#pragma once

#include <span>
#include <vector>

#include "holdall/data/interactions/histories.h"
#include "holdall/model/network/layers.h"
#include "holdall/model/network/ranking_kernels.h"
#include "holdall/model/settings.h"

namespace holdall::detail {

/// Some of a user's positives in a row: all of them for `two_tower`, and for `sasrec` one more than a
/// sequence.
struct Window {
  std::uint32_t user = 0;
  std::uint32_t first = 0;
  std::uint32_t length = 0;
};

/// The bags name vectors: one for each of `items`, and then perhaps one for each of `users`.
struct RankingBatch {
  std::size_t queries() const { return places.size(); }

  /// The negatives, then the other targets, and then those that are only inputs.
  std::vector<std::uint32_t> items;
  /// For each negative, the logarithm of how many items it stands for.
  std::vector<float> log_weights;
  /// How many are negatives or targets.
  std::size_t scored_items = 0;
  /// By window: its user, and the negatives that this one has seen, which are accidental hits.
  std::vector<std::uint32_t> users;
  RowBags hits;

  /// By query. A target's factor is its weight in the loss.
  RowBags inputs;
  RowBags targets;
  std::vector<std::uint32_t> windows;
  std::vector<std::uint32_t> places;
  std::vector<DropoutKey> dropout_keys;
};

/// Cuts histories into windows, and makes batches of those.
class RankingExamples {
 public:
  /// `histories` must outlive it.
  RankingExamples(const Histories& histories, std::size_t items, const ModelOptions& options,
                  bool has_user_vectors);

  /// Users with fewer than two positives have none.
  const std::vector<Window>& windows() const { return windows_; }
  /// `batch` has its negatives. `key` decides what is dropped, which the other windows do not change.
  void assemble(std::span<const Window> windows, std::uint64_t key, RankingBatch& batch);

 private:
  void add_set(const Window& window, std::uint64_t key, RankingBatch& batch) const;
  void add_sequence(const Window& window, std::uint64_t key, RankingBatch& batch) const;
  void number_vectors(RankingBatch& batch);
  std::span<const std::uint32_t> positives_in(const Window& window) const {
    return std::span(positives_).subspan(starts_[window.user] + window.first, window.length);
  }

  const Histories& histories_;
  const ModelOptions& options_;
  bool has_user_vectors_;
  std::vector<std::uint32_t> positives_;
  std::vector<std::size_t> starts_;
  std::vector<Window> windows_;
  /// By item, its place in the batch that is being assembled.
  std::vector<std::uint32_t> slots_;
};

}  // namespace holdall::detail
