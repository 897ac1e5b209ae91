// Internal: the texts of the values that have rows.
#pragma once

#include <functional>
#include <span>

#include "holdall/data/examples/encoder.h"
#include "holdall/data/source/spill.h"
#include "holdall/data/training/prepare.h"

namespace holdall::detail {

/// Keeps the texts on disk until the vocabularies are known.
class IdCollector {
 public:
  /// `schema` is the one that the blocks are parsed with.
  IdCollector(const Schema& schema, const PrepareOptions& options);

  void add(std::span<const RawBlock> blocks);
  /// A collective, whose result is rank 0's. It warns if two texts have one key.
  std::optional<File> finish(const Encoder& encoder);

 private:
  struct Records {
    std::string table;
    std::string newest;
    std::vector<Spill::Extent> spilled;
  };
  /// The length of each row's text, and those texts.
  std::array<Spill::Extent, 2> sort_table(const TableCoding& table, bool is_calendar);

  const PrepareOptions& options_;
  Spill spill_;
  /// By column.
  std::vector<Records> records_;
};

/// Calls `visit(text)` for the table's rows from 1 on. A text that was never recorded is empty.
void read_id_texts(const File& id_file, const std::string& table,
                   const std::function<void(std::string_view)>& visit);

}  // namespace holdall::detail
