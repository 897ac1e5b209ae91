// Internal: streaming files through the parser, on all threads.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "holdall/data/examples/feature.h"
#include "holdall/data/progress.h"
#include "holdall/data/raw_rows.h"
#include "holdall/data/reading/binding.h"

namespace holdall::detail {

class BlockShare;

struct ReadJob {
  const Schema& schema;
  Purpose purpose;
  std::span<const std::string> keep;
  const ProgressHandler& progress;
  /// Gets the rows in file order, some blocks at a time, on the calling thread.
  std::function<void(std::span<RawBlock>)> consume;
  /// If set, it gets only the blocks that this takes.
  BlockShare* share = nullptr;
  bool logs_ids = false;
  /// `consume` may run on another thread, while the next blocks are parsed.
  bool consumes_meanwhile = false;
  /// If set to the schema's features, the blocks come coded.
  const std::vector<Feature>* coded_features = nullptr;
};

/// How many blocks are in memory at once: enough to keep the threads busy.
std::size_t blocks_per_round();

/// These return how many bad lines they skipped.
std::int64_t read_rows(Source& source, const ReadJob& job);
std::int64_t read_rows(std::span<const std::filesystem::path> files, const ReadOptions& options,
                       const ReadJob& job);

}  // namespace holdall::detail
