// Internal: a pass over stored rows as features, wherever the vocabularies lie.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "holdall/data/examples/encoder.h"

namespace holdall::detail {

struct FeatureScan {
  std::string_view stage;
  Depth depth = Depth::features;
  /// Otherwise the first bad row is an error.
  bool keeps_bad_rows = false;
  /// As for `BlockStore::scan`.
  bool overlaps = false;
  /// Changes a block before it is read, and its source if it has a style of its own. It may be empty.
  std::function<void(const StoredBlock&, ColumnBlock&, BoundSource&)> adjust;
};

struct ScannedBlock {
  const StoredBlock* stored = nullptr;
  BoundSource source;
  ColumnBlock columns;
  FeatureBlock features;
};

/// A collective. Sets each block's features, with the rows of those whose vocabulary is in shards.
void read_with_shards(const Encoder& encoder, const Ranks& ranks, std::span<ScannedBlock> blocks,
                      Depth depth);

/// A collective like `BlockStore::scan`, but it calls `visit(result, scanned)`, whose features are ready for
/// `Encoder::encode`. If that or a bad row throws on one rank, all throw.
template <class Result, class Visit, class Gather>
void scan_features(const StoredInput& input, const Encoder& encoder, const FeatureScan& scan,
                   const Result& empty, const Visit& visit, const Gather& gather) {
  const auto open = [&](ScannedBlock& scanned, const StoredBlock& stored, ColumnBlock columns) {
    scanned = {&stored, input.sources[stored.source], std::move(columns)};
    if (scan.adjust) scan.adjust(stored, scanned.columns, scanned.source);
  };
  const auto check_and_visit = [&](Result& result, ScannedBlock& scanned) {
    const BadRows& bad = scanned.features.bad_rows;
    if (bad.count != 0 && !scan.keeps_bad_rows) throw ValueError(bad.first_fault);
    visit(result, scanned);
  };
  const Ranks& ranks = input.blocks.ranks;
  if (ranks.is_alone()) {
    const auto read = [&](Result& result, ColumnBlock& columns, const StoredBlock& stored) {
      ScannedBlock scanned;
      open(scanned, stored, std::move(columns));
      scanned.features = encoder.read(scanned.source, scanned.columns, scan.depth);
      check_and_visit(result, scanned);
    };
    return input.blocks.scan(scan.stage, empty, read, gather, scan.overlaps);
  }
  input.blocks.for_each_round(scan.stage, [&](std::span<const StoredBlock> own, std::size_t count) {
    std::vector<ScannedBlock> blocks(own.size());
    or_abort(ranks.group(), [&] {
      parallel_for(std::ssize(own),
                   [&](std::size_t i) { open(blocks[i], own[i], input.blocks.read(own[i])); });
    });
    read_with_shards(encoder, ranks, blocks, scan.depth);
    std::vector<Result> results(count, empty);
    ranks.together("encode_rows()", [&] {
      parallel_for(std::ssize(own), [&](std::size_t i) { check_and_visit(results[i], blocks[i]); });
    });
    blocks.clear();
    gather(results);
  });
}

}  // namespace holdall::detail
