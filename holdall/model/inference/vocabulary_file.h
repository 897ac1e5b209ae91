// Internal: a model's vocabularies as a file.
#pragma once

#include <filesystem>
#include <optional>

#include "holdall/data/examples/encoder.h"
#include "holdall/io/file.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

/// Rows come commonest first, so their counts take next to no room `as_runs` of equal ones.
void write_vocabularies(const Encoder& encoder, File& file, bool as_runs = false);
/// Of several ranks, each keeps its shard of a large vocabulary. That is no collective.
void read_vocabularies(const SafetensorsReader& reader, Encoder& encoder, const Ranks& ranks = Ranks());

/// A collective for an encoder with shards, which must not have been read from a file. The first rank gets
/// what `write_vocabularies` would write for whole vocabularies.
std::optional<File> gather_vocabularies(const Encoder& encoder, const Ranks& ranks,
                                        const std::filesystem::path& temp_dir);

/// Vocabularies may outweigh a rank's shards of the tables. Only reading data needs them, so at other times
/// they wait in a temporary file.
class ParkedVocabularies {
 public:
  /// The encoder keeps only the number of each table's rows. If it has shards, only those go.
  ParkedVocabularies(Encoder& encoder, const std::filesystem::path& temp_dir);

  void restore(Encoder& encoder) const;
  /// For an encoder without shards, writes what `write_vocabularies` would.
  void copy_to(File& file) const;

 private:
  File file_;
};

}  // namespace holdall::detail
