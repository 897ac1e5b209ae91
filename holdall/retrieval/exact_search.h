// Internal: scoring every item, without ever holding the scores.
#pragma once

#include <functional>
#include <span>

#include "holdall/base/memory.h"
#include "holdall/retrieval/search_kernels.h"

namespace holdall::detail {

class ExactSearch {
 public:
  /// `items` is `[items, dim]`.
  ExactSearch(std::span<const float> items, std::size_t dim);
  /// Some of its items, which are numbered by their places in `chosen`.
  ExactSearch(const ExactSearch& all, std::span<const std::int64_t> chosen);

  /// On all threads. `queries` is `[lists, dim]`.
  void search(std::span<const float> queries, std::span<BestItems> lists) const;
  float score(const float* query, std::size_t item) const {
    return fastest_dot_product()(query, &values_[item * dim()], dim());
  }
  void read(std::size_t item, float* values) const;

  std::size_t size() const { return view_.count; }
  std::size_t dim() const { return view_.dim; }

 private:
  ExactSearch(std::size_t items, std::size_t dim);
  /// Takes each item from `row_of`.
  void fill(const std::function<const float*(std::size_t)>& row_of);

  Scratch<float> values_;
  Scratch<std::int16_t> panels_;
  Scratch<float> units_;
  RoundedVectors view_;
};

}  // namespace holdall::detail
