#include "holdall/model/lists/list_maker.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/random.h"
#include "holdall/base/text.h"
#include "holdall/model/lists/ranking_evaluation.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {
namespace {

// To build the index costs about as much as this many exact searches.
constexpr std::size_t kFewestApproximateLists = 100'000;
constexpr std::size_t kSampleUsers = 256;

Model checked_recommender(Model model) {
  if (!model.schema().is_recommender())
    fail("the model predicts {}, and makes no lists; train a recommender with --user and --item",
         quote(model.schema().label_text()));
  return model;
}

void report_lists(const ProgressHandler& progress, std::size_t done, std::size_t all) {
  if (progress)
    progress(
        {"ranking", static_cast<double>(done) / static_cast<double>(all), static_cast<std::int64_t>(done)});
}

void warn_of_unknown(const ListJob& job, const Catalogue& catalogue) {
  const auto tell = [](std::int64_t count, std::string_view where) {
    if (count != 0)
      log(LogLevel::warning,
          fmt::format("{} item(s) {} are not in the model's catalogue, and are passed over",
                      format_count(count), where));
  };
  tell(std::ranges::count_if(job.history,
                             [&](const Interaction& its) { return !catalogue.number_of(its.item); }),
       "of the history");
  std::int64_t unknown = job.candidates ? job.candidates->unknown : 0;
  for (const auto& [user, own] : job.own_candidates) unknown += own.unknown;
  tell(unknown, "among the candidates");
  tell(job.excluded.unknown, "to exclude");
  const auto without = std::ranges::count_if(job.users.keys, [&](std::uint64_t user) {
    const ItemNumbers* const allowed = job.candidates_of(user);
    return allowed != nullptr && allowed->known.empty();
  });
  if (without != 0)
    log(LogLevel::warning,
        fmt::format("{} user(s) have no candidate, and so get no list", format_count(without)));
}

}  // namespace

ListMaker::ListMaker(Model model, const SearchSettings& search, const std::optional<Model>& ranker)
    : model_(checked_recommender(std::move(model))),
      search_(search),
      reranker_(ranker ? std::make_optional<Reranker>(*ranker, model_.schema()) : std::nullopt),
      catalogue_(model_.state().inference.encoder),
      item_texts_(
          catalogue_.texts(model_.state().inference.encoder,
                           texts_of_ids(model_.state().inference, model_.schema().item_column.value_or(0)))),
      ranker_(model_.state().inference, catalogue_, *model_.state().inference.histories),
      index_(ranker_.index) {
  if (!ranker && search.shortlist != SearchSettings{}.shortlist) fail("search.shortlist needs a ranker");
}

void ListMaker::prepare_search(const std::stop_token& stop) {
  if (search_.method == SearchMethod::exact ||
      (search_.method == SearchMethod::automatic && ranker_.index.size() < kFewestApproximateItems))
    return;
  std::call_once(preparing_, [&] {
    const std::vector<std::uint64_t>& users = users_of(ranker_.model.encoder).keys();
    std::vector<UserState> sample;
    sample.reserve(kSampleUsers);
    RandomStream random(0);
    for (std::size_t draw = 0; draw < kSampleUsers; ++draw)
      sample.push_back(ranker_.state_of(users[random.below(users.size())], {}, false));
    std::erase_if(sample, [](const UserState& user) { return user.positives.empty(); });
    SearchIndex index =
        ranker_.index.with({search_.method, search_.recall, ranker_.vectors_of(sample), stop});
    const std::scoped_lock lock(mutex_);
    index_ = std::move(index);
  });
}

SearchIndex ListMaker::index_for(std::size_t lists) {
  if (search_.method == SearchMethod::approximate || lists >= kFewestApproximateLists) prepare_search();
  const std::scoped_lock lock(mutex_);
  return index_;
}

std::int64_t ListMaker::length_for(int k) const {
  if (k < 1) fail("k must be at least 1, not {}", k);
  return std::min<std::int64_t>(k, ranker_.index.size());
}

std::int64_t ListMaker::shortlist_for(int k) const {
  return std::max(length_for(k), reranker_ ? length_for(search_.shortlist) : 1);
}

ItemList ListMaker::list_of(std::string owner, const TopK& top, std::size_t query) const {
  ItemList list{std::move(owner)};
  for (std::size_t place = query * top.k; place < (query + 1) * top.k && top.items[place] >= 0; ++place) {
    list.items.push_back(item_texts_[top.items[place]]);
    list.scores.push_back(top.scores[place]);
  }
  return list;
}

std::vector<ItemList> ListMaker::lists_for(const ListJob& job, std::size_t first, std::size_t count,
                                           const ListRequest& request, const SearchIndex& index) const {
  std::vector<UserState> users;
  for (const std::uint64_t key : std::span(job.users.keys).subspan(first, count)) {
    UserState& user =
        users.emplace_back(ranker_.state_of(key, rows_of_user(job.history, key), request.keep_seen));
    user.excluded.insert(user.excluded.end(), job.excluded.known.begin(), job.excluded.known.end());
  }
  const ItemNumbers* const allowed = job.candidates_of(users.front().key);
  const TopK top = ranker_.rank(users, shortlist_for(request.k),
                                allowed != nullptr ? Candidates(allowed->known) : std::nullopt, index);
  std::vector<ItemList> lists;
  for (std::size_t user = 0; user < count; ++user) {
    ItemList& list = lists.emplace_back(list_of(job.users.texts[first + user], top, user));
    list.is_popular = users[user].positives.empty();
    list.unknown_items = users[user].unknown_items + (allowed != nullptr ? allowed->unknown : 0);
  }
  if (reranker_) reranker_->reorder(lists, request.k);
  return lists;
}

void ListMaker::recommend(const ListInputs& inputs, const ListHandler& consume) {
  const ListRequest& request = inputs.request;
  const std::int64_t length = shortlist_for(request.k);
  const ListJob job(model_, catalogue_, inputs);
  const bool warns = inputs.warns && ranker_.model.group.rank() == 0;
  if (warns) warn_of_unknown(job, catalogue_);
  const std::size_t users = job.users.keys.size();
  const SearchIndex index = job.candidates ? ranker_.index : index_for(users);
  const std::size_t round =
      job.own_candidates.empty() ? lists_per_round(length + std::ssize(job.excluded.known)) : 1;
  std::int64_t popular = 0;
  std::string first_popular;
  for (std::size_t first = 0; first < users; first += round) {
    const std::vector<ItemList> lists = lists_for(job, first, std::min(round, users - first), request, index);
    for (const ItemList& list : lists) {
      if (list.is_popular && popular++ == 0) first_popular = list.owner;
    }
    consume(lists);
    report_lists(inputs.progress, first, users);
  }
  if (!warns || popular == 0) return;
  log(LogLevel::warning,
      users == 1 ? fmt::format("the user{} has no history, and so gets the popular items",
                               first_popular.empty() ? "" : ' ' + quote(first_popular))
                 : fmt::format("{} of {} users, such as {}, have no history, and so get the popular items",
                               format_count(popular), format_count(static_cast<std::int64_t>(users)),
                               quote(first_popular)));
}

void ListMaker::similar(std::span<const std::string> items, int k, const ListHandler& consume,
                        const ProgressHandler& progress) {
  const std::int64_t length = length_for(k);
  std::vector<std::int64_t> numbers;
  for (const std::uint64_t key :
       read_ids(ranker_.model.encoder, model_.schema().item_column.value_or(0), items, "items").keys) {
    const std::optional<std::uint32_t> number = catalogue_.number_of(key);
    if (!number) fail("the item {} is not in the model's catalogue", quote(items[numbers.size()]));
    numbers.push_back(*number);
  }
  if (items.empty()) std::ranges::copy(reading_order(item_texts_), std::back_inserter(numbers));
  const SearchIndex index = index_for(numbers.size());
  const std::size_t round = lists_per_round(length);
  for (std::size_t first = 0; first < numbers.size(); first += round) {
    const auto some = std::span(numbers).subspan(first, std::min(round, numbers.size() - first));
    std::vector<float> queries;
    std::vector<std::int64_t> offsets = {0};
    for (const std::int64_t item : some) {
      std::ranges::copy(index.vector(item), std::back_inserter(queries));
      // Popularity makes no item more similar.
      queries.back() = 0;
      offsets.push_back(std::ssize(offsets));
    }
    const TopK top = index.search(queries, length, {some, offsets});
    std::vector<ItemList> lists;
    for (const std::int64_t item : some) lists.push_back(list_of(item_texts_[item], top, lists.size()));
    consume(lists);
    report_lists(progress, first, numbers.size());
  }
}

Metrics ListMaker::evaluate(const Inputs& targets, int k, const Inputs& history,
                            const std::optional<ReadOptions>& read, const ProgressHandler& progress) const {
  length_for(k);
  if (targets.empty()) fail("there are no files to evaluate on");
  const Targets wanted(read_named_log(model_, targets, LogColumns::both, read, progress).rows);
  if (wanted.rows() == 0) fail("{} has no interaction for a list to find", targets.front().name());
  const std::vector<Interaction> added = read_history(model_, catalogue_, history, read, progress).rows;
  return evaluate_lists(ranker_,
                        {.targets = wanted, .history = added, .k = k, .warns = true, .progress = progress});
}

}  // namespace holdall::detail
