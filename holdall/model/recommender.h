// Lists of items from a model that was trained on a log. See docs/recommenders.md.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/model/model.h"
#include "holdall/retrieval/search_index.h"

namespace holdall {

namespace detail {
class ListMaker;
}

inline constexpr int kDefaultListLength = 10;

struct SearchSettings {
  /// `automatic` is exact, except for a large catalogue in a server, or in a call for very many lists.
  SearchMethod method = SearchMethod::automatic;
  /// The share of the true top ten that an approximate search must find.
  double recall = SearchOptions{}.recall;
  /// How many of the best items a ranker reorders.
  int shortlist = 100;

  bool operator==(const SearchSettings&) const = default;
};

void describe(config::Fields& fields, SearchSettings& settings);

/// Ids are text, as a file would have them. Files are read as `read` says, or else as in training.
struct ListRequest {
  /// Without any of these two, and without `history`, all users get lists. An empty id is a new user's.
  std::vector<std::string> users;
  Paths user_files;
  /// Items that one user has taken since training, the oldest first.
  std::vector<std::string> history;
  /// The same for any users, in the form of the training data.
  Paths history_files;
  /// With either of these two, lists have no other items. Files with a column of users give each its own.
  std::optional<std::vector<std::string>> candidates;
  Paths candidate_files;
  std::vector<std::string> exclude;
  int k = kDefaultListLength;
  /// Whether a list may have items that its user has seen.
  bool keep_seen = false;
  std::optional<ReadOptions> read;
};

struct ItemList {
  /// The user, or the item whose neighbours these are.
  std::string owner;
  /// The best first. There are fewer than k only if no more are allowed.
  std::vector<std::string> items;
  /// Cosines, which for a user include popularity, or a ranker's predictions. For a popular item, the share
  /// of all users who have it.
  std::vector<float> scores;
  /// The user has no history, and so gets the popular items.
  bool is_popular = false;
  /// How many of the ids in the history and the candidates are not in the catalogue, and were passed over.
  std::int64_t unknown_items = 0;
};

/// Gets some lists at a time, in order.
using ListHandler = std::function<void(std::span<const ItemList>)>;

/// It holds the vectors of all items. Threads may share it. If the model lies on several ranks, making it and
/// all of its calls are collectives, and each rank gets the whole result.
class Recommender {
 public:
  /// `ranker` is a model in one process that predicts a label from the user, the item and its side files.
  explicit Recommender(const Model& model, const SearchSettings& search = {},
                       const std::optional<Model>& ranker = {});

  std::vector<ItemList> recommend(const ListRequest& request) const;
  void recommend(const ListRequest& request, const ListHandler& consume,
                 const ProgressHandler& progress = {}) const;

  /// The neighbours of these items, or without any of all. Throws ValueError for an unknown one.
  std::vector<ItemList> similar(std::span<const std::string> items, int k = kDefaultListLength) const;
  void similar(std::span<const std::string> items, int k, const ListHandler& consume,
               const ProgressHandler& progress = {}) const;

  /// How well the lists find the interactions in `files`. It ranks the whole catalogue, exactly, and without
  /// the ranker.
  Metrics evaluate(const Paths& files, int k = kDefaultListLength, const Paths& history = {},
                   const std::optional<ReadOptions>& read = {}, const ProgressHandler& progress = {}) const;

  /// Internal.
  detail::ListMaker& maker() const { return *maker_; }

 private:
  std::shared_ptr<detail::ListMaker> maker_;
};

}  // namespace holdall
