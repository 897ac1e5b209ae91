// Internal: the items that a recommender can list.
#pragma once

#include <optional>
#include <string>

#include "holdall/data/interactions/entity_features.h"

namespace holdall::detail {

/// Those of the log come first, numbered as in `Histories`. Then follow those that only a side file has.
class Catalogue {
 public:
  explicit Catalogue(const Encoder& encoder);

  std::size_t size() const { return keys_.keys().size(); }
  std::optional<std::uint32_t> number_of(std::uint64_t key) const {
    const std::uint32_t row = keys_.row(key);
    return row == 0 ? std::nullopt : std::optional(row - 1);
  }
  const EntityFeatures& features() const { return features_; }
  /// The texts of all its ids, from those of the log's.
  std::vector<std::string> texts(const Encoder& encoder, std::vector<std::string> logged) const;

 private:
  Vocabulary keys_;
  EntityFeatures features_;
};

}  // namespace holdall::detail
