#include "holdall/model/vocabulary_file.h"

#include <malloc.h>

#include <algorithm>
#include <deque>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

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
  for (const TableCoding& table : encoder.tables) {
    const auto add = [&]<class T>(const char* part, const char* dtype, const std::vector<T>& values) {
      // A Tensor's bytes are writable for the sake of reading; writing a file leaves them alone.
      const std::span<T> span(const_cast<T*>(values.data()), values.size());
      tensors.push_back(
          {{table_tensor(table.name, part), dtype, {std::ssize(values)}}, std::as_writable_bytes(span)});
    };
    if (table.holds_numbers) {
      add("edges", "F64", table.bins.edges());
    } else {
      add("keys", "U64", table.vocabulary.keys());
    }
    as_runs ? add("count_runs", "I64", runs.emplace_back(runs_of(table.row_counts)))
            : add("counts", "I64", table.row_counts);
    if (encoder.schema.format != FileFormat::delimited) add("divisors", "F32", table.value_divisors);
  }
  write_safetensors(file, tensors);
}

void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder) {
  for (TableCoding& table : encoder.tables) {
    if (table.holds_numbers) {
      table.bins = NumberBins(reader.read_vector<double>(table_tensor(table.name, "edges"), "F64"));
    } else {
      table.vocabulary =
          Vocabulary(reader.read_vector<std::uint64_t>(table_tensor(table.name, "keys"), "U64"));
    }
    table.row_counts = read_counts(reader, table);
    if (std::ssize(table.row_counts) != table.rows())
      fail("the table {} has {} rows, and counts for {}", quote(table.name), table.rows(),
           table.row_counts.size());
    if (encoder.schema.format == FileFormat::delimited) continue;
    table.value_divisors.resize(table.rows());
    reader.read({{table_tensor(table.name, "divisors"), "F32", {table.rows()}},
                 std::as_writable_bytes(std::span(table.value_divisors))});
  }
}

ParkedVocabularies::ParkedVocabularies(Encoder& encoder, const std::filesystem::path& temp_dir)
    : file_(File::temporary(temp_dir)) {
  write_vocabularies(encoder, file_);
  for (TableCoding& table : encoder.tables) {
    table.vocabulary.forget_keys();
    table.row_counts = std::vector<std::int64_t>();
    table.value_divisors = std::vector<float>();
  }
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
