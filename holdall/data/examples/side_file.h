// Internal: the rows that a model joins to its inputs by a key.
#pragma once

#include <memory>
#include <optional>

#include "holdall/data/reading/side_input.h"
#include "holdall/data/reading/stored_input.h"
#include "holdall/data/vocabulary/vocabulary.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

struct Encoder;

inline constexpr std::string_view kSideFilesFile = "joined.safetensors";

class SideFile {
 public:
  /// `its_source` is bound to the schema. Throws ValueError for a key that is missing or repeated.
  SideFile(BoundSource its_source, ColumnBlock its_rows, const Schema& schema, std::size_t join);

  /// The rows of these keys. Those without a match get empty cells.
  ColumnBlock rows_for(std::span<const std::uint64_t> wanted) const;
  /// In the order of the rows.
  std::vector<std::string> key_texts(const Schema& schema) const;

  BoundSource source;
  /// Without the columns that are no features.
  ColumnBlock rows;
  /// Its rows count from 1.
  Vocabulary keys;

 private:
  std::size_t key_column_;
};

/// Gives each of the encoder's joins its file. Each input is for the join by its key, and must have the
/// columns that the model uses. It throws ValueError for any cell that cannot be read.
void attach_side_files(Encoder& encoder, std::vector<SideInput> inputs, const ReadOptions& read);

void write_side_files(const Encoder& encoder, File& file);
void read_side_files(const SafetensorsReader& reader, Encoder& encoder);

}  // namespace holdall::detail
