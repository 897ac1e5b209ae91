// A recommender's lists.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "holdall/model/lists/list_maker.h"
#include "python/bindings/model_calls.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
/// The owners, ranks, items and scores, with an entry for each item of each list.
using ListColumns = std::tuple<nb::list, Result<std::int64_t>, nb::list, Result<float>>;

ListColumns columns_of(const std::function<void(const ListHandler&)>& make_lists) {
  nb::list owners;
  nb::list items;
  std::vector<std::int64_t> ranks;
  std::vector<float> scores;
  // Lists name the same items again and again.
  std::unordered_map<std::string, nb::object> texts;
  const auto add = [&](const ItemList& list) {
    const nb::object owner = to_text(list.owner);
    for (std::size_t place = 0; place < list.items.size(); ++place) {
      nb::object& text = texts[list.items[place]];
      if (!text) text = to_text(list.items[place]);
      owners.append(owner);
      items.append(text);
      ranks.push_back(static_cast<std::int64_t>(place) + 1);
    }
    scores.insert(scores.end(), list.scores.begin(), list.scores.end());
  };
  {
    const Waiting waiting;
    make_lists(
        [&](std::span<const ItemList> lists) { with_gil([&] { std::ranges::for_each(lists, add); }); });
  }
  return {owners, adopt(std::move(ranks)), items, adopt(std::move(scores))};
}

struct BoundRecommender {
  BoundRecommender(const Model& its_model, const SearchSettings& search, const std::optional<Model>& ranker)
      : model(its_model), lists(model, search, ranker) {}

  ListColumns recommend(ListRequest request, const detail::Inputs& users, const detail::Inputs& history,
                        const detail::Inputs& candidates, const nb::dict& values) const {
    request.read = read_options(model, values);
    return columns_of([&](const ListHandler& consume) {
      lists.maker().recommend({request, users, history, candidates, interruptible()}, consume);
    });
  }

  ListColumns similar(const std::vector<std::string>& items, int k) const {
    return columns_of([&](const ListHandler& consume) { lists.similar(items, k, consume, interruptible()); });
  }

  std::string evaluate(const detail::Inputs& targets, int k, const detail::Inputs& history,
                       const nb::dict& values) const {
    const ReadOptions read = read_options(model, values);
    const Waiting waiting;
    return dump(detail::to_json(lists.maker().evaluate(targets, k, history, read, interruptible())));
  }

  Model model;
  Recommender lists;
};

}  // namespace

void bind_recommender(nb::module_& module) {
  nb::class_<ListRequest>(module, "ListRequest")
      .def(nb::init<>())
      .def_rw("users", &ListRequest::users)
      .def_rw("history", &ListRequest::history)
      .def_rw("candidates", &ListRequest::candidates)
      .def_rw("exclude", &ListRequest::exclude)
      .def_rw("k", &ListRequest::k)
      .def_rw("keep_seen", &ListRequest::keep_seen);
  nb::class_<BoundRecommender>(module, "Recommender")
      .def(
          "__init__",
          [](BoundRecommender* self, const Model& model, const nb::dict& search,
             const std::optional<Model>& ranker) {
            const auto settings = config::Codec<SearchSettings>::decode(to_values(search));
            const Waiting waiting;
            new (self) BoundRecommender(model, settings, ranker);
          },
          "model"_a, "search"_a, "ranker"_a.none())
      .def("recommend", &BoundRecommender::recommend, "request"_a, "users"_a, "history"_a, "candidates"_a,
           "settings"_a)
      .def("similar", &BoundRecommender::similar, "items"_a, "k"_a)
      .def("evaluate", &BoundRecommender::evaluate, "targets"_a, "k"_a, "history"_a, "settings"_a);
}

}  // namespace holdall::python
