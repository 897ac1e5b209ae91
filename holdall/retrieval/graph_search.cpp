#include "holdall/retrieval/graph_search.h"

#include <fmt/core.h>
#include <hnswlib/hnswlib.h>

#include <algorithm>

#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/sleep.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

constexpr std::size_t kLinks = 16;
constexpr std::size_t kBuildingBreadth = 80;
constexpr std::size_t kMeasuredK = 10;
constexpr std::size_t kMostSampleQueries = 500;
constexpr std::size_t kFirstBreadth = 24;

// hnswlib's own kernels are fixed when it is compiled.
class ProductSpace final : public hnswlib::SpaceInterface<float> {
 public:
  explicit ProductSpace(std::size_t dim) : dim_(dim) {}

  std::size_t get_data_size() override { return dim_ * sizeof(float); }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* left, const void* right, const void* space) {
      const auto& its = *static_cast<const ProductSpace*>(space);
      return -its.product_(static_cast<const float*>(left), static_cast<const float*>(right), its.dim_);
    };
  }
  void* get_dist_func_param() override { return this; }

 private:
  std::size_t dim_;
  DotProduct product_ = fastest_dot_product();
};

// The scores of each query's top ten. Items that tie may stand in for each other.
template <class Search>
std::vector<float> top_scores(const Search& index, std::span<const float> queries, std::size_t dim,
                              std::size_t k) {
  std::vector<BestItems> lists(queries.size() / dim, BestItems(k, {}));
  index.search(queries, lists);
  std::vector<std::int64_t> items(k);
  std::vector<float> scores(lists.size() * k);
  for (std::size_t query = 0; query < lists.size(); ++query)
    lists[query].write(items.data(), &scores[query * k]);
  return scores;
}

}  // namespace

struct GraphSearch::Graph {
  Graph(std::size_t items, std::size_t dim) : space(dim), links(&space, items, kLinks, kBuildingBreadth) {}

  ProductSpace space;
  hnswlib::HierarchicalNSW<float> links;
};

GraphSearch::GraphSearch(std::shared_ptr<const ExactSearch> items)
    : items_(std::move(items)), graph_(std::make_unique<Graph>(items_->size(), items_->dim())) {
  prefer_huge_pages({reinterpret_cast<std::byte*>(graph_->links.data_level0_memory_),
                     items_->size() * graph_->links.size_data_per_element_});
}

GraphSearch::~GraphSearch() = default;

std::shared_ptr<const GraphSearch> GraphSearch::build(std::shared_ptr<const ExactSearch> items,
                                                      const SearchOptions& options) {
  const std::string count = format_count(static_cast<std::int64_t>(items->size()));
  const auto graph = std::make_shared<GraphSearch>(std::move(items));
  if (!graph->add_items(options.stop)) return nullptr;
  if (graph->calibrate(options)) {
    log(LogLevel::info,
        fmt::format("the search among {} items is approximate, and finds {:.1f}% of the true top ten", count,
                    100 * graph->recall_));
    return graph;
  }
  log(LogLevel::info, fmt::format("the search among {} items stays exact, as an approximate one found only "
                                  "{:.1f}% of the true top ten",
                                  count, 100 * graph->recall_));
  return nullptr;
}

bool GraphSearch::add_items(const std::stop_token& stop) {
  constexpr std::size_t kRound = 4096;
  const auto add = [&](std::size_t begin, std::size_t end) {
    std::vector<float> values(items_->dim());
    for (std::size_t item = begin; item < end; ++item) {
      items_->read(item, values.data());
      graph_->links.addPoint(values.data(), item);
    }
  };
  add(0, 1);
  for (std::size_t first = 1; first < items_->size(); first += kRound) {
    if (stop.stop_requested()) return false;
    check_interrupt();
    parallel_ranges(static_cast<std::int64_t>(std::min(kRound, items_->size() - first)), 64,
                    [&](std::size_t begin, std::size_t end) { add(first + begin, first + end); });
  }
  return true;
}

// Each item in view costs the scores of its links, which are far dearer than those of an exact search.
std::size_t GraphSearch::widest() const { return std::max<std::size_t>(items_->size() / (4 * kLinks), 256); }

bool GraphSearch::calibrate(const SearchOptions& options) {
  const std::size_t dim = items_->dim();
  const std::size_t k = std::min(kMeasuredK, items_->size());
  const std::size_t given = options.sample_queries.size() / dim;
  const std::size_t all = given != 0 ? given : items_->size();
  const std::size_t count = std::min(all, kMostSampleQueries);
  std::vector<float> queries(count * dim);
  for (std::size_t query = 0; query < count; ++query) {
    const std::size_t source = query * all / count;
    if (given == 0) items_->read(source, &queries[query * dim]);
    if (given != 0) std::copy_n(&options.sample_queries[source * dim], dim, &queries[query * dim]);
  }
  const std::vector<float> truth = top_scores(*items_, queries, dim, k);
  // Other queries must reach it too, so the sample has to do somewhat better.
  const double wanted = options.recall + (1 - options.recall) / 5;
  for (breadth_ = kFirstBreadth; breadth_ <= widest(); breadth_ += breadth_ / 3) {
    const std::vector<float> found = top_scores(*this, queries, dim, k);
    std::size_t hits = 0;
    for (std::size_t place = 0; place < found.size(); ++place)
      hits += found[place] >= truth[place / k * k + k - 1] ? 1 : 0;
    recall_ = static_cast<double>(hits) / static_cast<double>(found.size());
    if (recall_ >= wanted) return true;
  }
  return false;
}

void GraphSearch::search(std::span<const float> queries, std::span<BestItems> lists) const {
  const std::size_t dim = items_->dim();
  parallel_for(std::ssize(lists), [&](std::size_t index) {
    BestItems& list = lists[index];
    const float* query = &queries[index * dim];
    // A longer list needs a wider view, and what a user has seen tends to come first.
    const std::size_t wanted = list.k() + list.excluded();
    const std::size_t breadth =
        breadth_ + list.excluded() + 2 * (std::max(list.k(), kMeasuredK) - kMeasuredK);
    if (breadth <= 2 * widest()) {
      auto found = graph_->links.searchKnn(query, breadth);
      while (found.size() > wanted) found.pop();
      for (; !found.empty(); found.pop()) {
        const std::size_t item = found.top().second;
        if (!list.excludes(static_cast<std::int64_t>(item)))
          list.offer(static_cast<std::int64_t>(item), items_->score(query, item));
      }
    }
    if (list.is_full()) return;
    list.clear();
    items_->search({query, dim}, {&list, 1});
  });
}

}  // namespace holdall::detail
