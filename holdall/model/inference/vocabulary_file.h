// Internal: a model's vocabularies as a file.
#pragma once

#include <filesystem>

#include "holdall/data/examples/encoder.h"
#include "holdall/io/file.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

/// Rows come commonest first, so their counts take next to no room `as_runs` of equal ones.
void write_vocabularies(const Encoder& encoder, File& file, bool as_runs = false);
void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder);

/// Every rank has whole vocabularies, which may outweigh its shards. Only reading data needs them, so at
/// other times they wait in a temporary file.
class ParkedVocabularies {
 public:
  /// The encoder keeps only the number of each table's rows.
  ParkedVocabularies(Encoder& encoder, const std::filesystem::path& temp_dir);

  void restore(Encoder& encoder) const;
  /// Writes what `write_vocabularies` would.
  void copy_to(File& file) const;

 private:
  File file_;
};

}  // namespace holdall::detail
