// Internal: training on some ids as if they were unseen. Otherwise row 0 learns from the rarest ids alone,
// which are mostly poor items, and a new item would be buried with them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "holdall/data/examples/encoder.h"
#include "holdall/embedding/table.h"

namespace holdall::detail {

/// A table of a few ids, such as the weekdays, seldom gets a new one.
inline bool hides_ids_of(TableKind kind, std::int64_t rows) { return kind == TableKind::ids && rows > 32; }

class IdHiding {
 public:
  IdHiding(const Encoder& encoder, std::span<const Table> tables, float share);

  /// Gives row 0 to that share of the ids. Which they are goes by the key and by their examples' places in
  /// the whole batch, so that the number of ranks changes none.
  void hide_in(ExampleBatch& batch, std::uint64_t key) const;

 private:
  float share_;
  /// Places among the encoder's features.
  std::vector<std::size_t> categories_;
  std::vector<std::size_t> bags_;
};

}  // namespace holdall::detail
