#include "holdall/data/vocabulary/open_tables.h"

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {
namespace {

// A model that was trained without eviction has counts alone, and all of its values are equally old.
VocabularyState first_state(const TableCoding& table, const File* saved) {
  VocabularyState state{table.rows() - 1};
  if (saved != nullptr) {
    const SafetensorsReader reader(saved->duplicate());
    // That of a new column.
    if (!reader.has(table_tensor(table.name, "keys"))) return state;
    state.keys = reader.read_vector<std::int64_t>(table_tensor(table.name, "keys"), "U64");
    state.counts = reader.read_vector<std::int64_t>(table_tensor(table.name, "counts"), "I64");
    state.last_uses = reader.read_vector<std::int64_t>(table_tensor(table.name, "last_uses"), "I64");
    return state;
  }
  state.keys.assign(table.vocabulary.keys().begin(), table.vocabulary.keys().end());
  state.counts.assign(table.row_counts.begin() + 1, table.row_counts.end());
  state.last_uses.assign(state.keys.size(), 1);
  return state;
}

}  // namespace

OpenTables::OpenTables(std::span<const TableCoding> tables, const DataOptions& data, Ranks ranks,
                       const File* saved)
    : data_(data), ranks_(std::move(ranks)), streams_(tables.size()) {
  const OpenVocabulary empty(data.max_vocabulary, {data.min_count, data.eviction.value_or(Eviction{})},
                             false);
  for (std::size_t index = 0; index < streams_.size(); ++index) {
    const TableCoding& table = tables[index];
    if (table.kind != TableKind::ids) continue;
    if (table.rows() - 1 > data.max_vocabulary)
      fail("the table {} has {} values, and cannot shrink to data.max_vocabulary = {}", quote(table.name),
           table.rows() - 1, data.max_vocabulary);
    streams_[index].name = table.name;
    if (!ranks_.is_first()) continue;
    const VocabularyState state = first_state(table, saved);
    streams_[index].vocabulary = empty.restored(state);
    if (!state.last_uses.empty()) streams_[index].values = std::ranges::max(state.last_uses);
  }
}

void OpenTables::admit(Stream& stream, std::span<const std::uint64_t> keys) {
  constexpr std::size_t kKeysAhead = 16;
  std::vector<FreshRow> fresh;
  for (std::size_t i = 0; stream.vocabulary && i < keys.size(); ++i) {
    if (i + kKeysAhead < keys.size())
      stream.vocabulary->prefetch(static_cast<std::int64_t>(keys[i + kKeysAhead]));
    const auto key = static_cast<std::int64_t>(keys[i]);
    std::int32_t row = 0;
    ++stream.values;
    stream.vocabulary->admit(std::array{IdRun{&key, nullptr, &row, 1}}, {stream.values}, fresh);
  }
}

void OpenTables::add(std::vector<Lists<std::uint64_t>> blocks) {
  for (Lists<std::uint64_t>& block : blocks) block.resize(streams_.size());
  blocks = ranks_.route("send_keys()", std::move(blocks), [](std::uint64_t) { return 0U; });
  parallel_for(std::ssize(streams_), [&](std::size_t table) {
    for (const Lists<std::uint64_t>& block : blocks) admit(streams_[table], block[table]);
  });
}

IdTally OpenTables::refit(std::size_t index, TableCoding& table, KeyCounter& counter) {
  Stream& stream = streams_[index];
  if (stream.vocabulary) stream.state = stream.vocabulary->state();
  stream.vocabulary.reset();
  const std::vector<std::int64_t>& known = stream.state.keys;
  const Vocabulary chosen(ranks_.gather(
      "share_keys()", std::vector<std::uint64_t>(known.begin(), known.begin() + stream.state.admitted)));

  std::vector<IdTally> ids(1);
  std::vector<std::int64_t> uses(chosen.rows());
  counter.drain([&](KeyCount item) {
    const std::uint32_t row = chosen.row(item.key);
    uses[row] += item.count;
    ++ids.front().distinct;
    if (row == 0) ++(item.count < data_.min_count ? ids.front().rare : ids.front().without_room);
  });
  ranks_.sum_each(uses);
  ranks_.merge_each("count_ids()", ids);

  CommonKeys newcomers;
  for (const std::uint64_t key : chosen.keys()) {
    if (table.vocabulary.row(key) == 0) newcomers.keys.push_back({key, uses[chosen.row(key)]});
  }
  std::vector<std::int64_t> ignored;
  const std::vector<std::uint64_t> in_order = commonest_keys(std::move(newcomers), chosen.rows(), ignored);
  auto next = in_order.begin();
  std::vector<std::uint64_t> keys = table.vocabulary.keys();
  for (std::uint32_t row = 1; row <= keys.size(); ++row) {
    if (chosen.row(keys[row - 1]) != 0) continue;
    if (next == in_order.end()) fail("{} does not belong to the vocabularies", kAdmissionFile);
    keys[row - 1] = *next++;
    table.row_counts[row] = 0;
    table.reused_rows.push_back(row);
  }
  keys.insert(keys.end(), next, in_order.end());
  table.row_counts.resize(keys.size() + 1);
  table.row_counts.front() += uses.front();
  for (std::size_t i = 0; i < keys.size(); ++i) table.row_counts[i + 1] += uses[chosen.row(keys[i])];
  table.vocabulary = Vocabulary(std::move(keys));
  return ids.front();
}

std::optional<File> OpenTables::save() {
  if (!ranks_.is_first()) return {};
  std::vector<Tensor> tensors;
  for (Stream& stream : streams_) {
    const auto add = [&](const char* part, const char* dtype, std::vector<std::int64_t>& values) {
      tensors.push_back({{table_tensor(stream.name, part), dtype, {std::ssize(values)}},
                         std::as_writable_bytes(std::span(values))});
    };
    if (stream.name.empty()) continue;
    add("keys", "U64", stream.state.keys);
    add("counts", "I64", stream.state.counts);
    add("last_uses", "I64", stream.state.last_uses);
  }
  File file = File::temporary(data_.temp_dir);
  write_safetensors(file, tensors);
  return file;
}

}  // namespace holdall::detail
