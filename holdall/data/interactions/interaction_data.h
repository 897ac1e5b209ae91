// Internal: what a recommender trains and validates on.
#pragma once

#include <memory>
#include <vector>

#include "holdall/data/interactions/histories.h"

namespace holdall::detail {

/// The items that lists are to find.
struct Targets {
  Targets() = default;
  /// Its positives, each pair once.
  explicit Targets(std::vector<Interaction> log);

  std::int64_t rows() const { return std::ssize(pairs); }

  /// By user.
  std::vector<Interaction> pairs;
};

struct InteractionData {
  /// Takes that share of some users' positives from `all` as `valid`, or with times the last of each. It
  /// takes none that an `earlier` model, which may be null, has learnt from.
  void hold_back(const Encoder& encoder, double share, std::uint64_t seed, const Histories* earlier);
  /// Whether the times tell the order of most users' items.
  bool has_order() const;

  /// What the model keeps.
  std::shared_ptr<Histories> all;
  /// Without those that are held back.
  Histories trained;
  Targets valid;
  Targets test;
  /// The validation input's rows, which come before the test's.
  std::vector<Interaction> before_test;
};

}  // namespace holdall::detail
