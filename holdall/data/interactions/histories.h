// Internal: the items that each user has seen.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "holdall/data/interactions/interaction_log.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

inline constexpr std::string_view kHistoriesFile = "histories.safetensors";

/// Of a recommender's users, and of its items.
const Vocabulary& users_of(const Encoder& encoder);
const Vocabulary& items_of(const Encoder& encoder);

/// Users and items go by their numbers, which are one less than their rows. An item is in a history once: as
/// a positive if any of its interactions was one, and at the first such time.
struct Histories {
  /// The interactions of ids without rows are left out. `earlier` may be null.
  static Histories of(std::span<const Interaction> log, const Encoder& encoder, const Histories* earlier);
  static Histories read(const SafetensorsReader& reader, const Encoder& encoder);
  void write(File& file) const;

  std::size_t users() const { return offsets.size() - 1; }
  std::int64_t positives() const;
  std::size_t bytes() const;
  std::span<const std::uint32_t> seen_by(std::size_t user) const {
    return std::span(items).subspan(offsets[user], offsets[user + 1] - offsets[user]);
  }
  void add_positives(std::size_t user, std::vector<std::uint32_t>& list) const;
  /// The positives of a user, who may be a later one, that the weights have learnt from. They are sorted.
  std::vector<std::uint32_t> learnt_by(std::size_t user) const;
  /// For each of that many items, how many users have it as a positive.
  std::vector<std::int64_t> popularity(std::size_t catalogue) const;
  /// Those of its entries that are marked.
  Histories select(const Mask& kept) const;

  /// A user's entries lie from `offsets[user]` to `offsets[user + 1]`, in the order of their times.
  std::vector<std::int64_t> offsets = {0};
  std::vector<std::uint32_t> items;
  Mask is_positive;
  /// Empty for a log without times.
  std::vector<double> times;
  /// The entries that no run has trained on, in order. Only they, and new ones, can judge a later run.
  std::vector<std::int64_t> held_back;
};

}  // namespace holdall::detail
