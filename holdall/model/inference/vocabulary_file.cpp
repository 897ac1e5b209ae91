#include "holdall/model/inference/vocabulary_file.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/vocabulary/auxiliary_files.h"

namespace holdall::detail {
namespace {

constexpr const char* kFieldKeys = "fields.keys";
constexpr const char* kFieldNumbers = "fields.numbers";

bool has_divisors(const TableCoding& table, const Schema& schema) {
  return table.kind == TableKind::vector ||
         (table.kind == TableKind::ids && schema.format != FileFormat::delimited);
}

template <class T>
StreamedTensor tensor_of(std::string name, const char* dtype, const std::vector<T>& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return {{std::move(name), dtype, {std::ssize(values)}}, bytes.size(), [bytes](std::size_t, auto&) {
            return bytes;
          }};
}

// Pairs of a count and how many rows in turn have it.
std::vector<std::int64_t> runs_of(std::span<const std::int64_t> counts) {
  std::vector<std::int64_t> runs;
  for (const std::int64_t count : counts) {
    if (runs.empty() || runs[runs.size() - 2] != count) runs.insert(runs.end(), {count, 0});
    ++runs.back();
  }
  return runs;
}

std::vector<std::int64_t> read_counts(const SafetensorsReader& reader, const TableCoding& table) {
  const std::string name = table_tensor(table.name, "count_runs");
  if (!reader.has(name)) return reader.read_vector<std::int64_t>(table_tensor(table.name, "counts"), "I64");
  const auto runs = reader.read_vector<std::int64_t>(name, "I64");
  std::vector<std::int64_t> counts;
  for (std::size_t i = 1; i < runs.size() && std::ssize(counts) <= table.rows(); i += 2)
    counts.insert(counts.end(), std::clamp<std::int64_t>(runs[i], 0, table.rows()), runs[i - 1]);
  return counts;
}

// Calls `visit(row, value)` for a tensor of 64-bit values, of which it holds few at a time.
template <class T, class Visit>
void read_each(const SafetensorsReader& reader, const std::string& name, const char* dtype,
               const Visit& visit) {
  reader.read_rows({name, dtype, {static_cast<std::int64_t>(reader.bytes_of(name) / sizeof(T))}}, sizeof(T),
                   [&](std::int64_t first, std::span<const std::byte> bytes) {
                     for (T value; !bytes.empty(); bytes = bytes.subspan(sizeof value)) {
                       std::memcpy(&value, bytes.data(), sizeof value);
                       visit(first++, value);
                     }
                   });
}

// Later rows matter only by how many have each count, so those are put in order, which makes few runs.
VocabularyShard read_shard(const SafetensorsReader& reader, const std::string& table, const Ranks& ranks) {
  constexpr std::int64_t kRowsInPlace = 4096;
  VocabularyShard shard;
  std::vector<std::uint64_t> keys;
  read_each<std::uint64_t>(reader, table_tensor(table, "keys"), "U64",
                           [&](std::int64_t index, std::uint64_t key) {
                             if (rank_of_key(key, ranks.group().size()) != ranks.group().rank()) return;
                             keys.push_back(key);
                             shard.rows.push_back(static_cast<std::uint32_t>(index + 1));
                           });
  keys.shrink_to_fit();
  shard.rows.shrink_to_fit();
  shard.keys = Vocabulary(std::move(keys));
  std::map<std::int64_t, std::int64_t, std::greater<>> later;
  read_each<std::int64_t>(reader, table_tensor(table, "counts"), "I64",
                          [&](std::int64_t row, std::int64_t count) {
                            row < kRowsInPlace ? extend_runs(shard.counts, {count, 1}) : void(++later[count]);
                          });
  for (const auto& [count, rows] : later) extend_runs(shard.counts, {count, rows});
  return shard;
}

// The first rank gets the keys and the counts of the whole table, a window of rows at a time.
std::array<Spill::Extent, 2> gather_shards(const TableCoding& table, const VocabularyShard& shard,
                                           const Ranks& ranks, Spill& spill) {
  constexpr std::int64_t kWindowRows = 1 << 17;
  struct Entry {
    std::uint64_t key;
    std::int64_t row;
  };
  const auto end_of_spill = [&] { return spill.append(std::span<const std::byte>()).offset; };
  const std::uint64_t start = end_of_spill();
  Lists<Entry> parts(ranks.group().size());
  std::size_t own = 1;
  for (std::int64_t first = 1; first < table.rows(); first += kWindowRows) {
    const std::int64_t end = std::min(first + kWindowRows, table.rows());
    parts.front().clear();
    for (; own < shard.rows.size() && shard.rows[own] < end; ++own)
      parts.front().push_back({shard.keys.keys()[own - 1], shard.rows[own]});
    const Lists<Entry> entries = all_to_all(ranks.group(), "send_vocabulary()", parts);
    if (!ranks.is_first()) continue;
    std::vector<std::uint64_t> keys(end - first);
    for (const std::vector<Entry>& some : entries) {
      for (const auto [key, row] : some) keys[row - first] = key;
    }
    or_abort(ranks.group(), [&] { spill.append(keys); });
  }
  if (!ranks.is_first()) return {};
  const std::uint64_t middle = end_of_spill();
  or_abort(ranks.group(), [&] {
    std::vector<std::int64_t> counts;
    table.for_each_count([&](std::int64_t count) {
      counts.push_back(count);
      if (std::ssize(counts) == kWindowRows) spill.append(std::exchange(counts, {}));
    });
    spill.append(counts);
  });
  return {{{start, middle - start}, {middle, end_of_spill() - middle}}};
}

// By a table's name, its keys and its counts, if its vocabulary is in shards.
using GatheredTables = std::map<std::string, std::array<StreamedTensor, 2>>;

void write_tensors(const Encoder& encoder, File& file, bool as_runs, const GatheredTables& gathered) {
  std::vector<StreamedTensor> tensors;
  std::deque<std::vector<std::int64_t>> runs;
  const auto add = [&]<class T>(std::string name, const char* dtype, const std::vector<T>& values) {
    tensors.push_back(tensor_of(std::move(name), dtype, values));
  };
  for (const TableCoding& table : encoder.tables) {
    const auto part = [&](const char* name) { return table_tensor(table.name, name); };
    if (table.shard) {
      std::ranges::copy(gathered.at(table.name), std::back_inserter(tensors));
      continue;
    }
    if (table.kind == TableKind::ids) add(part("keys"), "U64", table.vocabulary.keys());
    if (table.kind == TableKind::bins) add(part("edges"), "F64", table.bins.edges());
    if (!table.bins.cuts().empty()) add(part("cuts"), "F64", table.bins.cuts());
    as_runs ? add(part("count_runs"), "I64", runs.emplace_back(runs_of(table.row_counts)))
            : add(part("counts"), "I64", table.row_counts);
    if (table.kind == TableKind::vector) add(part("offsets"), "F32", table.value_offsets);
    if (has_divisors(table, encoder.schema)) add(part("divisors"), "F32", table.value_divisors);
  }
  if (!encoder.fields.fields.empty()) {
    add(kFieldKeys, "U64", encoder.fields.ids.keys());
    add(kFieldNumbers, "U8", encoder.fields.fields);
  }
  stream_safetensors(file, std::move(tensors));
}

}  // namespace

void write_vocabularies(const Encoder& encoder, File& file, bool as_runs) {
  write_tensors(encoder, file, as_runs, {});
}

std::optional<File> gather_vocabularies(const Encoder& encoder, const Ranks& ranks,
                                        const std::filesystem::path& temp_dir) {
  Spill spill(temp_dir);
  GatheredTables gathered;
  for (const TableCoding& table : encoder.tables) {
    if (!table.shard) continue;
    const auto [keys, counts] = gather_shards(table, *table.shard, ranks, spill);
    gathered.emplace(
        table.name,
        std::array{
            spilled_tensor({table_tensor(table.name, "keys"), "U64", {table.rows() - 1}}, spill, keys),
            spilled_tensor({table_tensor(table.name, "counts"), "I64", {table.rows()}}, spill, counts)});
  }
  std::optional<File> file;
  ranks.together("write_vocabularies()", [&] {
    if (ranks.is_first()) write_tensors(encoder, file.emplace(File::temporary(temp_dir)), false, gathered);
  });
  return file;
}

void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder, const Ranks& ranks) {
  const bool may_shard = !ranks.is_alone() && can_shard_vocabularies(encoder.schema);
  for (TableCoding& table : encoder.tables) {
    const auto part = [&](const char* name) { return table_tensor(table.name, name); };
    const auto ids = static_cast<std::int64_t>(may_shard && table.kind == TableKind::ids
                                                   ? reader.bytes_of(part("keys")) / sizeof(std::uint64_t)
                                                   : 0);
    if (ids > kMostReplicatedIds) {
      table.use_shard(read_shard(reader, table.name, ranks));
      if (table.rows() != ids + 1)
        fail("the table {} has {} rows, and counts for {}", quote(table.name), ids + 1, table.rows());
      continue;
    }
    if (table.kind == TableKind::ids)
      table.vocabulary = Vocabulary(reader.read_vector<std::uint64_t>(part("keys"), "U64"));
    if (table.kind == TableKind::bins) {
      table.bins = NumberBins(
          reader.read_vector<double>(part("edges"), "F64"),
          reader.has(part("cuts")) ? reader.read_vector<double>(part("cuts"), "F64") : std::vector<double>());
    }
    const auto check_size = [&](std::size_t size, const char* what) {
      if (static_cast<std::int64_t>(size) != table.rows())
        fail("the table {} has {} rows, and {} for {}", quote(table.name), table.rows(), what, size);
    };
    const auto read_floats = [&](std::vector<float>& values, const char* name) {
      values = reader.read_vector<float>(part(name), "F32");
      check_size(values.size(), name);
    };
    if (!table.bins.cuts().empty()) check_size(table.bins.cuts().size() + 1, "cuts");
    table.row_counts = read_counts(reader, table);
    check_size(table.row_counts.size(), "counts");
    if (table.kind == TableKind::vector) read_floats(table.value_offsets, "offsets");
    if (has_divisors(table, encoder.schema)) read_floats(table.value_divisors, "divisors");
  }
  if (!reader.has(kFieldKeys)) return;
  encoder.fields = {Vocabulary(reader.read_vector<std::uint64_t>(kFieldKeys, "U64")),
                    reader.read_vector<std::uint8_t>(kFieldNumbers, "U8")};
  if (encoder.fields.fields.size() != encoder.fields.ids.keys().size())
    fail("{} and {} differ in length", kFieldKeys, kFieldNumbers);
}

ParkedVocabularies::ParkedVocabularies(Encoder& encoder, const std::filesystem::path& temp_dir)
    : file_(File::temporary(temp_dir)) {
  if (encoder.has_shards()) {
    std::vector<StreamedTensor> tensors;
    for (const TableCoding& table : encoder.tables) {
      if (!table.shard) continue;
      tensors.push_back(tensor_of(table_tensor(table.name, "keys"), "U64", table.shard->keys.keys()));
      tensors.push_back(tensor_of(table_tensor(table.name, "rows"), "U32", table.shard->rows));
    }
    stream_safetensors(file_, std::move(tensors));
    for (TableCoding& table : encoder.tables) {
      if (table.shard) table.shard = VocabularyShard{.counts = std::move(table.shard->counts)};
    }
    return;
  }
  write_vocabularies(encoder, file_);
  for (TableCoding& table : encoder.tables) {
    table.vocabulary = Vocabulary::without_keys(table.vocabulary.rows());
    table.row_counts = std::vector<std::int64_t>();
    table.value_divisors = std::vector<float>();
  }
  encoder.fields = {};
}

void ParkedVocabularies::restore(Encoder& encoder) const {
  const SafetensorsReader reader(file_.duplicate());
  if (!encoder.has_shards()) return read_vocabularies(reader, encoder);
  for (TableCoding& table : encoder.tables) {
    if (!table.shard) continue;
    table.shard->keys =
        Vocabulary(reader.read_vector<std::uint64_t>(table_tensor(table.name, "keys"), "U64"));
    table.shard->rows = reader.read_vector<std::uint32_t>(table_tensor(table.name, "rows"), "U32");
  }
}

void ParkedVocabularies::copy_to(File& file) const { copy_file(file_, file); }

}  // namespace holdall::detail
