// Internal: a pass over a store, one example at a time.
#pragma once

#include "holdall/data/examples/example_store.h"

namespace holdall::detail {

/// In the stored order. Where the examples were dealt, those of other ranks come as empty ones.
template <class Visit>
void for_each_example(const ExampleStore& store, const Visit& visit) {
  constexpr std::size_t kPiece = 2048;
  ExampleStream stream(store);
  for (auto some = stream.next(kPiece); !some.empty(); some = stream.next(kPiece)) {
    for (const Example example : some) visit(example);
  }
}

}  // namespace holdall::detail
