// Internal: a request for lists, with its ids and files read.
#pragma once

#include <unordered_map>

#include "holdall/model/lists/item_ranker.h"
#include "holdall/model/recommender.h"

namespace holdall::detail {

struct ListInputs {
  const ListRequest& request;
  /// They take the place of the request's files.
  Inputs users;
  Inputs history;
  Inputs candidates;
  ProgressHandler progress;
  /// Whether to log what the lists say of unknown items and new users.
  bool warns = true;
};

struct NamedLog {
  /// In the input's order.
  std::vector<Interaction> rows;
  /// The texts of the users' ids.
  std::unordered_map<std::uint64_t, std::string> users;
  bool has_users = false;
  bool has_times = false;
};

/// Every rank reads all of it.
NamedLog read_named_log(const Model& model, const Inputs& inputs, LogColumns needed,
                        const std::optional<ReadOptions>& read, const ProgressHandler& progress);

/// Sorted by `sort_by_user`. It warns where the order is in doubt.
NamedLog read_history(const Model& model, const Catalogue& catalogue, const Inputs& inputs,
                      const std::optional<ReadOptions>& read, const ProgressHandler& progress);

/// The texts of a column's ids, in the order of their rows. It is a collective.
std::vector<std::string> texts_of_ids(const InferenceModel& model, std::size_t column);
/// The places of these ids, in the order in which a reader expects them: 9 comes before 10.
std::vector<std::size_t> reading_order(std::span<const std::string> texts);

struct ItemNumbers {
  std::vector<std::int64_t> known;
  std::int64_t unknown = 0;
};

struct ListJob {
  ListJob(const Model& model, const Catalogue& catalogue, const ListInputs& inputs);

  /// Null for the whole catalogue.
  const ItemNumbers* candidates_of(std::uint64_t user) const;

  NamedIds users;
  /// Sorted by `sort_by_user`.
  std::vector<Interaction> history;
  ItemNumbers excluded;
  /// For the users who have none of their own.
  std::optional<ItemNumbers> candidates;
  std::unordered_map<std::uint64_t, ItemNumbers> own_candidates;
};

}  // namespace holdall::detail
