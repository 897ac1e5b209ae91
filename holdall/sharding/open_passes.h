// Internal: the batches whose gradient may still come, and the rows that must not change hands until then.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "holdall/embedding/open_vocabulary.h"

namespace holdall::detail {

/// All ranks number the passes alike. Most passes end before the next begins, and so never pin a row.
class OpenPasses {
 public:
  using RowsByTable = std::vector<std::vector<std::int32_t>>;

  /// Those that this rank needs: their rows live, or their gradient may be among the accumulated ones.
  std::vector<std::int64_t> needed(bool has_accumulated) {
    std::vector<std::int64_t> numbers;
    for (auto& [number, pass] : passes_) {
      pass.is_needed = pass.is_needed && (has_accumulated || !pass.result.expired());
      if (pass.is_needed) numbers.push_back(number);
    }
    return numbers;
  }

  /// Pins the rows of the passes that any rank needs, ends the others, and begins one whose rows the caller
  /// fills in.
  RowsByTable& begin(const std::shared_ptr<const void>& result, std::vector<std::int64_t> needed_anywhere,
                     std::span<OpenVocabulary> vocabularies) {
    std::ranges::sort(needed_anywhere);
    for (auto& [number, pass] : passes_) {
      const bool is_open = std::ranges::binary_search(needed_anywhere, number);
      if (std::exchange(pass.is_pinned, is_open) == is_open) continue;
      for (std::size_t table = 0; table < vocabularies.size(); ++table)
        vocabularies[table].pin(pass.rows[table], is_open ? 1 : -1);
    }
    std::erase_if(passes_, [](const auto& entry) { return !entry.second.is_pinned; });
    return (passes_[++count_] = {result, RowsByTable(vocabularies.size())}).rows;
  }

  /// For when the vocabularies are replaced.
  void clear() { passes_.clear(); }

 private:
  struct Pass {
    std::weak_ptr<const void> result;
    /// Those that this rank's vocabularies gave to any rank.
    RowsByTable rows;
    bool is_needed = true;
    bool is_pinned = false;
  };

  std::map<std::int64_t, Pass> passes_;
  std::int64_t count_ = 0;
};

}  // namespace holdall::detail
