#include "holdall/model/vocabulary_file.h"

#include <malloc.h>

#include <algorithm>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {

void write_vocabularies(const Encoder& encoder, File& file) {
  std::vector<Tensor> tensors;
  for (const TableCoding& table : encoder.tables) {
    const auto add = [&]<class T>(const char* part, const char* dtype, const std::vector<T>& values) {
      // A Tensor's bytes are writable for the sake of reading; writing a file leaves them alone.
      const std::span<T> span(const_cast<T*>(values.data()), values.size());
      tensors.push_back(
          {{table_tensor(table, part), dtype, {std::ssize(values)}}, std::as_writable_bytes(span)});
    };
    if (table.holds_numbers) {
      add("edges", "F64", table.bins.edges());
    } else {
      add("keys", "U64", table.vocabulary.keys());
    }
    add("counts", "I64", table.row_counts);
    if (encoder.schema.format != FileFormat::delimited) add("divisors", "F32", table.value_divisors);
  }
  write_safetensors(file, tensors);
}

void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder) {
  for (TableCoding& table : encoder.tables) {
    if (table.holds_numbers) {
      table.bins = NumberBins(reader.read_vector<double>(table_tensor(table, "edges"), "F64"));
    } else {
      table.vocabulary = Vocabulary(reader.read_vector<std::uint64_t>(table_tensor(table, "keys"), "U64"));
    }
    table.row_counts = reader.read_vector<std::int64_t>(table_tensor(table, "counts"), "I64");
    if (std::ssize(table.row_counts) != table.rows())
      fail("the table {} has {} rows, and counts for {}", quote(table.name), table.rows(),
           table.row_counts.size());
    if (encoder.schema.format == FileFormat::delimited) continue;
    table.value_divisors.resize(table.rows());
    reader.read({{table_tensor(table, "divisors"), "F32", {table.rows()}},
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

void ParkedVocabularies::copy_to(File& file) const {
  std::vector<std::byte> buffer(std::size_t{1} << 20);
  for (std::uint64_t at = 0, size = file_.size(); at < size; at += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<std::size_t>(buffer.size(), size - at));
    file_.read_at(at, piece);
    file.write(piece);
  }
}

}  // namespace holdall::detail
