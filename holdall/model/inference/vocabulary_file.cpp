#include "holdall/model/inference/vocabulary_file.h"

#include <malloc.h>

#include <algorithm>
#include <deque>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

constexpr const char* kFieldKeys = "fields.keys";
constexpr const char* kFieldNumbers = "fields.numbers";

bool has_divisors(const TableCoding& table, const Schema& schema) {
  return table.kind == TableKind::vector ||
         (table.kind == TableKind::ids && schema.format != FileFormat::delimited);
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

}  // namespace

void write_vocabularies(const Encoder& encoder, File& file, bool as_runs) {
  std::vector<Tensor> tensors;
  std::deque<std::vector<std::int64_t>> runs;
  const auto add = [&]<class T>(std::string name, const char* dtype, const std::vector<T>& values) {
    // A Tensor's bytes are writable for the sake of reading; writing a file leaves them alone.
    const std::span<T> span(const_cast<T*>(values.data()), values.size());
    tensors.push_back({{std::move(name), dtype, {std::ssize(values)}}, std::as_writable_bytes(span)});
  };
  for (const TableCoding& table : encoder.tables) {
    const auto part = [&](const char* name) { return table_tensor(table.name, name); };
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
  write_safetensors(file, tensors);
}

void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder) {
  for (TableCoding& table : encoder.tables) {
    const auto part = [&](const char* name) { return table_tensor(table.name, name); };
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
  write_vocabularies(encoder, file_);
  for (TableCoding& table : encoder.tables) {
    table.vocabulary.forget_keys();
    table.row_counts = std::vector<std::int64_t>();
    table.value_divisors = std::vector<float>();
  }
  encoder.fields = {};
#ifdef __GLIBC__
  // Tables do not come from the heap, so they could not reuse what was freed there.
  malloc_trim(0);
#endif
}

void ParkedVocabularies::restore(Encoder& encoder) const {
  read_vocabularies(SafetensorsReader(file_.duplicate()), encoder);
}

void ParkedVocabularies::copy_to(File& file) const { copy_file(file_, file); }

}  // namespace holdall::detail
