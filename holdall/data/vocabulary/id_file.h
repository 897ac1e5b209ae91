// Internal: the texts of the ids that have rows.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <span>

#include "holdall/data/source/ranks.h"
#include "holdall/data/source/spill.h"
#include "holdall/data/vocabulary/table_coding.h"
#include "holdall/io/safetensors.h"

namespace holdall::detail {

/// Gathers the texts on disk, once the vocabularies are known.
class IdCollector {
 public:
  IdCollector(std::span<const TableCoding> tables, const std::string& temp_dir);

  /// The texts of some ids of a table, and their rows. Several threads may add at once.
  void add(std::size_t table, std::span<const std::uint32_t> rows, std::span<const std::string_view> texts);

  /// A collective, whose result is the first rank's. `earlier` is the file of the model that the run began
  /// from, or null. It warns if two texts have one key.
  std::optional<File> finish(const Ranks& ranks, const File* earlier);

 private:
  struct Records {
    /// By row: 0, or one byte of a second hash of the text that was last recorded.
    std::vector<std::atomic<std::uint8_t>> marks;
    std::mutex mutex;
    std::string newest;
    std::vector<Spill::Extent> spilled;
  };

  /// The length of each row's text, and those texts.
  std::array<Spill::Extent, 2> sort_table(std::size_t index, const Ranks& ranks,
                                          const SafetensorsReader* earlier);

  std::span<const TableCoding> tables_;
  std::string temp_dir_;
  Spill spill_;
  std::vector<Records> records_;
};

/// Calls `visit(text)` for the table's rows from 1 on. A text that was never recorded is empty.
void read_id_texts(const File& id_file, const std::string& table,
                   const std::function<void(std::string_view)>& visit);

}  // namespace holdall::detail
