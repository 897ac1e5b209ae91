#include "holdall/data/interactions/histories.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/random.h"

namespace holdall::detail {
namespace {

struct HistoryEntry {
  double time = 0;
  std::uint32_t item = 0;
  bool is_positive = false;
};

// Returns how many are left. Equal times go by chance, as the rows' order may be that of the items' ids.
std::size_t put_in_order(std::span<HistoryEntry> entries, std::uint64_t user_key) {
  std::ranges::sort(entries, {},
                    [](const HistoryEntry& its) { return std::tuple(its.item, !its.is_positive, its.time); });
  entries = entries.first(std::ranges::unique(entries, {}, &HistoryEntry::item).begin() - entries.begin());
  std::ranges::sort(entries, {}, [&](const HistoryEntry& its) {
    return std::pair(its.time, add_coordinate(user_key, its.item));
  });
  return entries.size();
}

template <class T>
Tensor history_tensor(const char* name, const char* dtype, const std::vector<T>& values) {
  // Writing a file leaves the bytes alone.
  return {{name, dtype, {std::ssize(values)}},
          std::as_writable_bytes(std::span(const_cast<T*>(values.data()), values.size()))};
}

}  // namespace

const Vocabulary& users_of(const Encoder& encoder) {
  return encoder.tables[encoder.feature_of(encoder.schema.user_column.value_or(0)).table].vocabulary;
}

const Vocabulary& items_of(const Encoder& encoder) {
  return encoder.tables[encoder.feature_of(encoder.schema.item_column.value_or(0)).table].vocabulary;
}

Histories Histories::of(std::span<const Interaction> log, const Encoder& encoder, const Histories* earlier) {
  const Vocabulary& user_rows = users_of(encoder);
  const Vocabulary& item_rows = items_of(encoder);
  const bool has_times = encoder.schema.time_column.has_value();
  const auto for_each_entry = [&](const auto& visit) {
    for (std::size_t user = 0; earlier != nullptr && user < earlier->users(); ++user) {
      for (std::int64_t at = earlier->offsets[user]; at < earlier->offsets[user + 1]; ++at)
        visit(user, HistoryEntry{has_times ? earlier->times[at] : 0, earlier->items[at],
                                 earlier->is_positive[at] != 0});
    }
    for (const Interaction& its : log) {
      const std::uint32_t user = user_rows.row(its.user);
      const std::uint32_t item = item_rows.row(its.item);
      if (user != 0 && item != 0)
        visit(user - 1, HistoryEntry{has_times ? its.time : 0, item - 1, its.is_positive});
    }
  };
  const std::size_t count = user_rows.keys().size();
  std::vector<std::size_t> starts(count + 1);
  for_each_entry([&](std::size_t user, const HistoryEntry&) { ++starts[user + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<HistoryEntry> entries(starts.back());
  std::vector<std::size_t> lengths(count);
  for_each_entry(
      [&](std::size_t user, const HistoryEntry& its) { entries[starts[user] + lengths[user]++] = its; });
  parallel_ranges(static_cast<std::int64_t>(count), 256, [&](std::size_t begin, std::size_t end) {
    for (std::size_t user = begin; user < end; ++user)
      lengths[user] =
          put_in_order(std::span(entries).subspan(starts[user], lengths[user]), user_rows.keys()[user]);
  });

  Histories result;
  for (std::size_t user = 0; user < count; ++user) {
    for (const HistoryEntry& its : std::span(entries).subspan(starts[user], lengths[user])) {
      result.items.push_back(its.item);
      result.is_positive.push_back(its.is_positive ? 1 : 0);
      if (has_times) result.times.push_back(its.time);
    }
    result.offsets.push_back(std::ssize(result.items));
  }
  return result;
}

Histories Histories::read(const SafetensorsReader& reader, const Encoder& encoder) {
  Histories result{
      reader.read_vector<std::int64_t>("offsets", "I64"), reader.read_vector<std::uint32_t>("items", "U32"),
      reader.read_vector<std::uint8_t>("is_positive", "U8"), reader.read_vector<double>("times", "F64"),
      reader.read_vector<std::int64_t>("held_back", "I64")};
  const std::size_t entries = result.items.size();
  const std::size_t known = items_of(encoder).keys().size();
  if (std::ssize(result.offsets) != users_of(encoder).rows() || result.offsets.front() != 0 ||
      result.offsets.back() != std::ssize(result.items) || !std::ranges::is_sorted(result.offsets) ||
      result.is_positive.size() != entries ||
      result.times.size() != (encoder.schema.time_column ? entries : 0) ||
      std::ranges::any_of(result.items, [&](std::uint32_t item) { return item >= known; }))
    fail("{} is damaged: it does not fit the model's users and items", reader.file().name());
  return result;
}

void Histories::write(File& file) const {
  write_safetensors(
      file, std::array{history_tensor("offsets", "I64", offsets), history_tensor("items", "U32", items),
                       history_tensor("is_positive", "U8", is_positive),
                       history_tensor("times", "F64", times), history_tensor("held_back", "I64", held_back)});
}

std::int64_t Histories::positives() const { return std::ssize(items) - std::ranges::count(is_positive, 0); }

std::size_t Histories::bytes() const {
  return 8 * (offsets.size() + times.size() + held_back.size()) + 5 * items.size();
}

void Histories::add_positives(std::size_t user, std::vector<std::uint32_t>& list) const {
  for (std::int64_t at = offsets[user]; at < offsets[user + 1]; ++at) {
    if (is_positive[at] != 0) list.push_back(items[at]);
  }
}

std::vector<std::uint32_t> Histories::learnt_by(std::size_t user) const {
  std::vector<std::uint32_t> learnt;
  if (user >= users()) return learnt;
  for (std::int64_t at = offsets[user]; at < offsets[user + 1]; ++at) {
    if (is_positive[at] != 0 && !std::ranges::binary_search(held_back, at)) learnt.push_back(items[at]);
  }
  std::ranges::sort(learnt);
  return learnt;
}

std::vector<std::int64_t> Histories::popularity(std::size_t catalogue) const {
  std::vector<std::int64_t> counts(catalogue);
  for (std::size_t at = 0; at < items.size(); ++at) counts[items[at]] += is_positive[at] != 0 ? 1 : 0;
  return counts;
}

Histories Histories::select(const Mask& kept) const {
  Histories result;
  for (std::size_t user = 0; user < users(); ++user) {
    for (std::int64_t at = offsets[user]; at < offsets[user + 1]; ++at) {
      if (kept[at] == 0) continue;
      result.items.push_back(items[at]);
      result.is_positive.push_back(is_positive[at]);
      if (!times.empty()) result.times.push_back(times[at]);
    }
    result.offsets.push_back(std::ssize(result.items));
  }
  return result;
}

}  // namespace holdall::detail
