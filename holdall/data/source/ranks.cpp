#include "holdall/data/source/ranks.h"

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"

namespace holdall::detail {

void Ranks::refuse_pipes(const Inputs& inputs) const {
  for (const Input& input : inputs) {
    std::error_code ignored;
    if (!is_alone() && !input.source &&
        (input.path == kStandardInput || std::filesystem::is_other(input.path, ignored)))
      fail("{} is a pipe or a device, and each of {} ranks must read all of it; save it to a file",
           input.name(), group_.size());
  }
}

void Ranks::verify(std::uint64_t checksum, const std::string& name) const {
  const std::vector<std::uint64_t> all = gather("compare_files()", std::vector{checksum});
  const auto other = std::ranges::find_if(all, [&](std::uint64_t its) { return its != all.front(); });
  if (other == all.end()) return;
  fail(
      "rank {} and rank {} read different data, here from {}; give every rank the same files, which they "
      "then split",
      group_.ranks().front(), group_.ranks()[other - all.begin()], name);
}

std::vector<std::int64_t> Ranks::first_rows(std::vector<std::int64_t> rows) const {
  const std::size_t own = rows.size();
  const std::size_t most = max(own);
  rows.resize(most);
  rows = gather("count_rows()", std::move(rows));
  std::vector<std::int64_t> firsts;
  std::int64_t next = 0;
  for (std::size_t block = 0; block < most; ++block) {
    for (int rank = 0; rank < group_.size(); next += rows[rank++ * most + block]) {
      if (rank == group_.rank() && block < own) firsts.push_back(next);
    }
  }
  firsts.push_back(next);
  return firsts;
}

std::vector<Lists<std::uint32_t>> Ranks::deal(std::vector<Lists<std::uint32_t>> blocks, std::int64_t& dealt,
                                              std::size_t (*size_of)(const std::uint32_t*)) const {
  if (is_alone()) return blocks;
  std::vector<std::int64_t> counts;
  for (const Lists<std::uint32_t>& block : blocks) {
    std::int64_t& count = counts.emplace_back();
    for (std::size_t start = 0; start < block.front().size(); start += size_of(&block.front()[start]))
      ++count;
  }
  const std::vector<std::int64_t> firsts = first_rows(counts);
  // `route` asks for the words in order.
  std::size_t block = 0;
  std::int64_t started = 0;
  std::size_t words_left = 0;
  const std::int64_t before = std::exchange(dealt, dealt + firsts.back());
  return route("deal_examples()", std::move(blocks), [&](const std::uint32_t& word) {
    if (words_left == 0) {
      for (; started == counts[block]; started = 0) ++block;
      ++started;
      words_left = size_of(&word);
    }
    --words_left;
    return static_cast<std::uint64_t>(before + firsts[block] + started - 1);
  });
}

void Ranks::for_each(std::size_t count, const std::function<void(std::size_t)>& body) const {
  parallel_for(static_cast<std::int64_t>(count), is_alone() ? get_num_threads() : 1,
               [&](std::size_t index, int) { body(index); });
}

}  // namespace holdall::detail
