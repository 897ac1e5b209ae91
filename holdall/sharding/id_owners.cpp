#include "holdall/sharding/id_owners.h"

#include <algorithm>
#include <numeric>

namespace holdall::detail {

IdOwners::IdOwners(const Placement& placement, std::size_t table, std::int64_t rows, int world_size,
                   int own_rank)
    : ranks_(placement.ranks),
      are_rows_shared_(placement.kind == ShardingKind::column || placement.kind == ShardingKind::replicated) {
  if (are_rows_shared_)
    ranks_ = {ranks_.empty() ? static_cast<int>(table % world_size) : ranks_[table % ranks_.size()]};
  const auto own = std::ranges::find(ranks_, own_rank);
  if (own == ranks_.end()) return;
  part_ = static_cast<int>(own - ranks_.begin());
  capacity_ = (rows - part_ + std::ssize(ranks_) - 1) / std::ssize(ranks_) - (part_ == 0 ? 1 : 0);
}

std::span<const std::int64_t> IdRequest::finish() {
  std::size_t bytes = 0;
  for (const std::string_view text : texts_) {
    words_.push_back(std::ssize(text));
    bytes += text.size();
  }
  const std::size_t start = words_.size();
  words_.resize(start + (bytes + 7) / 8);
  char* next = reinterpret_cast<char*>(words_.data() + start);
  for (const std::string_view text : texts_) next = std::ranges::copy(text, next).out;
  return words_;
}

std::span<const std::int32_t> IdRequest::take_answer(std::span<const std::int32_t> answer) const {
  for (std::size_t i = 0; i < places_.size(); ++i) *places_[i] = answer[i];
  return answer.subspan(places_.size());
}

ReceivedIds::ReceivedIds(std::span<const std::int64_t> words, std::span<std::vector<IdRun>> runs)
    : notes(words.subspan(1 + runs.size(), words.front())) {
  const auto counts = words.subspan(1, runs.size());
  answer.resize(std::accumulate(counts.begin(), counts.end(), std::int64_t{0}));
  const auto ids = words.subspan(1 + runs.size() + notes.size());
  const auto keys = ids.first(answer.size());
  if (const auto rest = ids.subspan(keys.size()); !rest.empty()) {
    const char* next = reinterpret_cast<const char*>(rest.data() + keys.size());
    for (const std::int64_t length : rest.first(keys.size())) {
      texts.emplace_back(next, length);
      next += length;
    }
  }
  for (std::size_t table = 0, first = 0; table < runs.size(); first += counts[table++]) {
    runs[table].push_back({keys.data() + first, texts.empty() ? nullptr : texts.data() + first,
                           answer.data() + first, static_cast<std::size_t>(counts[table])});
  }
}

}  // namespace holdall::detail
