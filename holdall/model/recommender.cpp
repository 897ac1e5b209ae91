#include "holdall/model/recommender.h"

#include "holdall/config/fields.h"
#include "holdall/model/lists/list_maker.h"

namespace holdall {
namespace {

ListHandler adding_to(std::vector<ItemList>& all) {
  return [&all](std::span<const ItemList> some) { all.insert(all.end(), some.begin(), some.end()); };
}

}  // namespace

void describe(config::Fields& fields, SearchSettings& settings) {
  fields.add("method", settings.method, "How a recommender searches its items; auto goes by their number")
      .unsaved();
  fields.add("recall", settings.recall, "The share of the true top ten that an approximate search must find")
      .above(0)
      .below(1)
      .unsaved();
  fields.add("shortlist", settings.shortlist, "How many of the best items a ranker reorders")
      .at_least(1)
      .at_most(65536)
      .unsaved();
}

Recommender::Recommender(const Model& model, const SearchSettings& search,
                         const std::optional<Model>& ranker) {
  config::validate(search);
  maker_ = std::make_shared<detail::ListMaker>(model, search, ranker);
}

std::vector<ItemList> Recommender::recommend(const ListRequest& request) const {
  std::vector<ItemList> all;
  recommend(request, adding_to(all));
  return all;
}

void Recommender::recommend(const ListRequest& request, const ListHandler& consume,
                            const ProgressHandler& progress) const {
  using detail::inputs_of;
  maker_->recommend({request, inputs_of(request.user_files), inputs_of(request.history_files),
                     inputs_of(request.candidate_files), progress},
                    consume);
}

std::vector<ItemList> Recommender::similar(std::span<const std::string> items, int k) const {
  std::vector<ItemList> all;
  similar(items, k, adding_to(all));
  return all;
}

void Recommender::similar(std::span<const std::string> items, int k, const ListHandler& consume,
                          const ProgressHandler& progress) const {
  maker_->similar(items, k, consume, progress);
}

Metrics Recommender::evaluate(const Paths& files, int k, const Paths& history,
                              const std::optional<ReadOptions>& read, const ProgressHandler& progress) const {
  return maker_->evaluate(detail::inputs_of(files), k, detail::inputs_of(history), read, progress);
}

}  // namespace holdall
