// Internal: an input as a stream of examples, for a model that is trained.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "holdall/data/examples/feature_scan.h"
#include "holdall/data/examples/unknown_values.h"
#include "holdall/data/examples/unmatched_keys.h"

namespace holdall::detail {

/// What some rows would add to a watch.
struct InputTally {
  UnknownValues::Tally unknown;
  UnmatchedKeys::Tally unmatched;
};

/// What a model has noticed about the rows that it was given. Threads may share it.
struct InputWatch {
  explicit InputWatch(const Encoder& encoder) : unknown(encoder), unmatched(encoder) {}

  void add(const InputTally& tally) {
    unknown.add(tally.unknown);
    unmatched.add(tally.unmatched);
  }

  /// Of what it has counted. The arguments are as for `UnknownValues::warn`.
  void warn(const File* ids, std::string_view input = {}) {
    for (const ColumnWarning& warning : unmatched.warnings(input)) warnings.give(warning);
    unknown.warn(warnings, ids, input);
  }

  WarningsOnce warnings;
  UnknownValues unknown;
  UnmatchedKeys unmatched;
};

struct EncodedBlock {
  /// An example for each row.
  ExampleWords words;
  /// Empty if all rows are good. A bad row's example means nothing.
  Mask is_good;
  /// The texts of the columns that are kept, row by row.
  std::vector<std::string> kept;
  BadRows bad_rows;
  std::vector<ColumnWarning> warnings;
};

/// Unless it `skips_bad_rows`, it throws ValueError for the first. With `for_later`, the rows are counted
/// there, and not yet in the watch.
EncodedBlock encode_block(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                          bool skips_bad_rows, InputWatch& watch, InputTally* for_later = nullptr);
EncodedBlock encode_block(const Encoder& encoder, ScannedBlock& scanned, InputWatch& watch);

struct ExampleJob {
  const Encoder& encoder;
  const ReadOptions& read;
  Purpose purpose = Purpose::prediction;
  std::span<const std::string> keep;
  const std::string& temp_dir;
  const ProgressHandler& progress;
  InputWatch& watch;
  Ranks ranks;
  /// Gets this rank's rows, on the calling thread. All ranks are called equally often, if need be without
  /// rows, so it may hold collectives. The input's order is that of the calls, and within one that of the
  /// ranks.
  std::function<void(const EncodedBlock&)> consume;
};

/// A collective. The inputs are expanded already.
void read_examples(const Inputs& inputs, const ExampleJob& job);

}  // namespace holdall::detail
