#include "holdall/data/vocabulary/waiting_ids.h"

#include <algorithm>
#include <tuple>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/vocabulary/key_ranges.h"

namespace holdall::detail {
namespace {

constexpr auto kCommonestFirst = [](const WaitingList::Id& id) {
  return std::tuple(~id.count, id.age, id.key);
};

}  // namespace

void WaitingList::keep_unmet() {
  Id id = earlier_[next_++];
  id.age += id.age < UINT8_MAX ? 1 : 0;
  keep(id);
}

void WaitingList::shorten() {
  if (kept_.size() <= most_) return;
  std::ranges::nth_element(kept_, kept_.begin() + static_cast<std::ptrdiff_t>(most_), {}, kCommonestFirst);
  kept_.resize(most_);
}

std::vector<WaitingList::Id> WaitingList::finish(const Ranks& ranks) {
  while (next_ < earlier_.size()) keep_unmet();
  earlier_ = std::vector<Id>();
  shorten();
  kept_ = send_to_key_ranges(ranks, "deal_waiting_ids()", std::move(kept_));
  if (ranks.sum(kept_.size()) > most_) {
    std::ranges::sort(kept_, {}, kCommonestFirst);
    std::vector<ValueRun> runs;
    for (const Id& id : kept_) extend_runs(runs, {std::int64_t{id.count} * 256 - id.age, 1});
    kept_.resize(MergedOrder(ranks, runs, static_cast<std::int64_t>(most_)).places.size());
  }
  if (!std::ranges::is_sorted(kept_, {}, &Id::key)) std::ranges::sort(kept_, {}, &Id::key);
  return std::move(kept_);
}

WaitingIds::WaitingIds(std::span<const TableCoding> tables, const DataOptions& data, Ranks ranks,
                       const File* earlier)
    : tables_(tables), data_(data), ranks_(std::move(ranks)), spill_(data.temp_dir), extents_(tables.size()) {
  if (earlier != nullptr) earlier_.emplace(earlier->duplicate());
}

WaitingList WaitingIds::open(std::size_t table) const {
  const auto part = [&](const char* name) { return table_tensor(tables_[table].name, name); };
  std::vector<WaitingList::Id> ids;
  if (earlier_ && earlier_->has(part("keys"))) {
    const auto keys = earlier_->read_vector<std::uint64_t>(part("keys"), "U64");
    const auto counts = earlier_->read_vector<std::uint32_t>(part("counts"), "U32");
    const auto ages = earlier_->read_vector<std::uint8_t>(part("ages"), "U8");
    if (counts.size() != keys.size() || ages.size() != keys.size())
      fail("{} is damaged: the lists of {} differ in length", earlier_->file().name(),
           quote(tables_[table].name));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (ranks_.owns(owner_of_key(keys[i]))) ids.push_back({keys[i], counts[i], ages[i]});
    }
  }
  return {std::move(ids), static_cast<std::size_t>(data_.counting_bytes / 64)};
}

void WaitingIds::close(std::size_t table, WaitingList list) {
  const std::vector<WaitingList::Id> ids = list.finish(ranks_);
  const auto spill = [&]<class T>(T WaitingList::Id::* member) {
    std::vector<T> values(ids.size());
    std::ranges::transform(ids, values.begin(), member);
    return ranks_.gather_on_disk("send_waiting_ids()", std::as_bytes(std::span(values)), spill_);
  };
  extents_[table] = {spill(&WaitingList::Id::key), spill(&WaitingList::Id::count),
                     spill(&WaitingList::Id::age)};
}

std::optional<File> WaitingIds::save() const {
  std::vector<StreamedTensor> tensors;
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const auto& [keys, counts, ages] = extents_[table];
    const auto size = static_cast<std::int64_t>(ages.bytes);
    for (const auto& [part, dtype, extent] :
         {std::tuple("keys", "U64", keys), {"counts", "U32", counts}, {"ages", "U8", ages}}) {
      if (size != 0)
        tensors.push_back(
            spilled_tensor({table_tensor(tables_[table].name, part), dtype, {size}}, spill_, extent));
    }
  }
  if (tensors.empty()) return {};
  File file = File::temporary(data_.temp_dir);
  stream_safetensors(file, std::move(tensors));
  return file;
}

}  // namespace holdall::detail
