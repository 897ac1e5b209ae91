#include "holdall/data/source/ranks.h"

#include <numeric>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"

namespace holdall::detail {
namespace {

constexpr std::uint64_t kWindowBytes = std::uint64_t{4} << 20;

}  // namespace

void Ranks::refuse_pipes(const Inputs& inputs) const {
  for (const Input& input : inputs) {
    std::error_code ignored;
    if (!is_alone() && !input.source &&
        (input.path == kStandardInput || std::filesystem::is_other(input.path, ignored)))
      fail("{} is a pipe or a device, which {} ranks cannot share; save it to a file", input.name(),
           group_.size());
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

Spill::Extent Ranks::gather_on_disk(const std::string& what, std::span<const std::byte> own,
                                    Spill& spill) const {
  if (is_alone()) return spill.append(own);
  const std::vector<std::uint64_t> sizes = gather(what + " sizes", std::vector<std::uint64_t>{own.size()});
  const std::uint64_t start = std::reduce(sizes.begin(), sizes.begin() + rank_);
  const Spill::Extent all{spill.append(own.first(0)).offset, std::reduce(sizes.begin(), sizes.end())};
  const auto own_before = [&](std::uint64_t place) {
    return std::clamp(place, start, start + own.size()) - start;
  };
  std::vector<std::span<const std::byte>> parts(size_);
  Exchange exchange;
  for (std::uint64_t done = 0; done < all.bytes; done += kWindowBytes) {
    parts.front() = own.first(own_before(done + kWindowBytes)).subspan(own_before(done));
    exchange.start_all_to_all(group_, what, parts, nullptr);
    exchange.wait();
    or_abort(group_, [&] {
      for (int rank = 0; rank < size_; ++rank) spill.append(exchange.from(rank));
    });
  }
  return is_first() ? all : Spill::Extent();
}

void Ranks::broadcast(std::optional<File>& file, const std::string& temp_dir) const {
  const std::uint64_t size = sum<std::uint64_t>(is_first() && file ? file->size() : 0);
  if (size == 0 || is_alone()) return;
  if (!is_first()) file = File::temporary(temp_dir);
  std::vector<std::byte> bytes;
  for (std::uint64_t done = 0; file && done < size; done += bytes.size()) {
    bytes.resize(std::min(size - done, kWindowBytes));
    if (is_first()) file->read_at(done, bytes);
    group_.broadcast(bytes, group_.ranks().front()).wait();
    if (!is_first()) file->write_at(done, bytes);
  }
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
  const std::int64_t before = std::exchange(dealt, dealt + firsts.back());
  Lists<std::uint32_t> words(size_);
  Lists<std::uint64_t> ends(size_);
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    std::int64_t number = before + firsts[block];
    for (std::span<const std::uint32_t> rest = blocks[block].front(); !rest.empty(); ++number) {
      const std::span<const std::uint32_t> example = rest.first(size_of(rest.data()));
      std::vector<std::uint32_t>& its = words[number % size_];
      its.insert(its.end(), example.begin(), example.end());
      rest = rest.subspan(example.size());
    }
    for (int rank = 0; rank < size_; ++rank) ends[rank].push_back(words[rank].size());
  }
  return exchange_lists("deal_examples()", words, ends, 1);
}

void Ranks::for_each(std::size_t count, const std::function<void(std::size_t)>& body) const {
  parallel_for(static_cast<std::int64_t>(count), is_alone() ? get_num_threads() : 1,
               [&](std::size_t index, int) { body(index); });
}

}  // namespace holdall::detail
