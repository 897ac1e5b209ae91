// Internal: features that give the label away.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "holdall/data/training/label_census.h"

namespace holdall::detail {

/// A sample of the rows, with about as many of each of a classifier's two labels, however rare one is.
class LeakSample {
 public:
  /// For the label that the census is of.
  LeakSample(const Encoder& encoder, const LabelCensus& census, std::int64_t rows);

  /// The block is encoded. Several threads may add at once.
  void add(const FeatureBlock& block, std::int64_t first_row);
  struct Leak {
    std::size_t column = 0;
    std::string text;
  };
  /// A collective. Each column that alone explains nearly all of the label.
  std::vector<Leak> find(const Ranks& ranks);

 private:
  const Encoder& encoder_;
  std::size_t label_;
  /// Of the rows whose label is the negative one, and of the others.
  std::array<double, 2> shares_{};
  std::mutex mutex_;
  /// For each sampled row, the bits of its label as a float, and then a number for each feature's value.
  std::vector<std::uint32_t> words_;
};

}  // namespace holdall::detail
