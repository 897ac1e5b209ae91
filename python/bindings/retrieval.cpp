// The search for the largest dot products.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "holdall/retrieval/search_index.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using Vectors = Dense<const float>;
using ItemNumbers = Dense<const std::int64_t>;

SearchIndex* make_index(const Vectors& items, std::int64_t dim, const std::string& method, double recall,
                        const Vectors& sample_queries) {
  const SearchOptions options{choice<SearchMethod>("method", method), recall, span_of(sample_queries)};
  const Waiting waiting;
  return new SearchIndex(span_of(items), dim, options);
}

std::pair<Result<std::int64_t>, Result<float>> search_index(const SearchIndex& index, const Vectors& queries,
                                                            std::int64_t k, const ItemNumbers& excluded,
                                                            const ItemNumbers& offsets,
                                                            const std::optional<ItemNumbers>& candidates) {
  SearchFilter filter{span_of(excluded), span_of(offsets)};
  if (candidates) filter.candidates = span_of(*candidates);
  TopK top;
  {
    const Waiting waiting;
    top = index.search(span_of(queries), k, filter);
  }
  return {adopt(std::move(top.items)), adopt(std::move(top.scores))};
}

}  // namespace

void bind_retrieval(nb::module_& module) {
  nb::class_<SearchIndex>(module, "SearchIndex")
      .def(nb::new_(&make_index), "items"_a, "dim"_a, "method"_a, "recall"_a, "sample_queries"_a)
      .def("search", search_index, "queries"_a, "k"_a, "excluded"_a, "offsets"_a, "candidates"_a.none())
      .def("size", &SearchIndex::size)
      .def("dim", &SearchIndex::dim)
      .def("recall", &SearchIndex::recall);
}

}  // namespace holdall::python
