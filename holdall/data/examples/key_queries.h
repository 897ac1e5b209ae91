// Internal: what reading a block wants to know of vocabularies that lie on other ranks.
#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace holdall::detail {

/// How a few cells are read depends on which ids a table knows. Each such question is noted and first taken
/// as answered with no. The block is then read again with the true answers, until no question is new.
class KeyQueries {
 public:
  using Question = std::pair<int, std::uint64_t>;

  bool is_known(int table, std::uint64_t key) {
    const auto [entry, is_new] = answers_.try_emplace({table, key}, false);
    if (is_new) open.push_back(entry->first);
    return entry->second;
  }
  void answer(Question question, bool is_known) { answers_[question] = is_known; }

  std::vector<Question> open;

 private:
  std::map<Question, bool> answers_;
};

}  // namespace holdall::detail
