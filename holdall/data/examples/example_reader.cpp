#include "holdall/data/examples/example_reader.h"

#include <algorithm>
#include <optional>

#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

struct JudgedBlock {
  ColumnBlock block;
  StyleEvidence evidence;
  Style style;
};

// How a source writes numbers and dates, by its blocks so far. A cell such as 1,234 leaves a doubt until a
// later one settles it, however far on that is.
class StyleVerdict {
 public:
  StyleVerdict(const ExampleJob& job, const SourceInfo& source) : job_(job), source_(source) {}

  // The first verdict stands, as earlier rows may have been read by it.
  void add(const StyleEvidence& next) {
    if (evidence_.decimal.is_silent()) evidence_.decimal += next.decimal;
    if (evidence_.date_order.is_silent()) evidence_.date_order += next.date_order;
  }
  bool is_in_doubt() const {
    return source_.kind != SourceKind::rows && ((!job_.read.decimal && evidence_.decimal.is_open()) ||
                                                (!job_.read.date_order && evidence_.date_order.is_open()));
  }
  Style style() const { return style_for(source_, job_.read, evidence_, job_.encoder.schema); }

 private:
  const ExampleJob& job_;
  const SourceInfo& source_;
  StyleEvidence evidence_;
};

void hand_over(const ExampleJob& job, const EncodedBlock& block) {
  for (const ColumnWarning& warning : block.warnings) job.watch.warnings.give(warning);
  job.consume(block);
}

// One source's blocks on their way to the consumer. While their style is in doubt, they wait on disk.
class ExampleStreamer {
 public:
  ExampleStreamer(const ExampleJob& job, BoundSource source) : job_(job), source_(std::move(source)) {}

  void add(std::vector<JudgedBlock>& round) {
    std::vector<JudgedBlock> ready;
    for (JudgedBlock& judged : round) {
      verdict_.add(judged.evidence);
      if (verdict_.is_in_doubt()) {
        encode(ready);
        hold(judged.block);
        continue;
      }
      release();
      judged.style = verdict_.style();
      ready.push_back(std::move(judged));
    }
    encode(ready);
  }

  /// Encodes the blocks that wait.
  void release() {
    std::vector<JudgedBlock> ready;
    for (Held& held : std::exchange(held_, {})) {
      const std::vector<char> bytes = spill_->read<char>(held.extent);
      ready.push_back({.block = deserialise({bytes.data(), bytes.size()}), .style = verdict_.style()});
      ready.back().block.is_good = std::move(held.is_good);
      if (ready.size() == blocks_per_round()) encode(ready);
    }
    encode(ready);
  }

  BadRows bad_rows;

 private:
  struct Held {
    Spill::Extent extent;
    Mask is_good;
  };

  void hold(const ColumnBlock& block) {
    if (!spill_) spill_ = std::make_unique<Spill>(job_.temp_dir);
    const std::string bytes = serialise(block);
    held_.push_back({spill_->append(std::as_bytes(std::span(bytes))), block.is_good});
  }

  void encode(std::vector<JudgedBlock>& ready) {
    std::vector<EncodedBlock> encoded(ready.size());
    parallel_for(std::ssize(ready), [&](std::size_t index) {
      encoded[index] = encode_block(job_.encoder, {source_.info, source_.binding, ready[index].style},
                                    ready[index].block, job_.read.skip_bad_lines, job_.watch);
    });
    ready.clear();
    for (const EncodedBlock& block : encoded) {
      bad_rows.merge(block.bad_rows);
      hand_over(job_, block);
    }
  }

  const ExampleJob& job_;
  BoundSource source_;
  StyleVerdict verdict_{job_, source_.info};
  std::unique_ptr<Spill> spill_;
  std::vector<Held> held_;
};

EncodedBlock encode_features(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                             FeatureBlock& features, InputWatch& watch, InputTally* for_later) {
  EncodedBlock encoded{encoder.encode(features), features.is_good, {}, features.bad_rows, features.warnings};
  InputTally for_now;
  InputTally& tally = for_later != nullptr ? *for_later : for_now;
  tally.unmatched.count(features);
  watch.unknown.count(features, std::vector<std::uint32_t>(features.is_good.begin(), features.is_good.end()),
                      tally.unknown);
  watch.add(for_now);
  for (std::size_t row = 0; row < block.rows() && !source.binding.kept.empty(); ++row) {
    for (const std::size_t column : source.binding.kept)
      encoded.kept.push_back(text_of(block.columns[column][row]));
  }
  return encoded;
}

Selection bind_source(const Reader& reader, const ExampleJob& job, BoundSource& source) {
  source = {reader.source(), bind_columns(reader.source(), job.encoder.schema, job.purpose, job.keep)};
  Selection selection = selection_for(source.info, job.encoder.schema, source.binding);
  source.info.first_rows = {};
  return selection;
}

// These two return the rows with bad values.
BadRows stream_examples(Reader& reader, const ExampleJob& job) {
  const Schema& schema = job.encoder.schema;
  BadRows bad_rows;
  for (std::size_t position = 0; reader.open_next(&schema); ++position) {
    BoundSource source;
    const Selection selection = bind_source(reader, job, source);
    ExampleStreamer streamer(job, source);
    reader.read(
        selection,
        [&](ColumnBlock& block) {
          const StyleEvidence evidence = style_evidence(block, schema, source.binding);
          return JudgedBlock{std::move(block), evidence};
        },
        [&](std::vector<JudgedBlock>& round) { streamer.add(round); });
    streamer.release();
    streamer.bad_rows.source = position;
    bad_rows.merge(streamer.bad_rows);
  }
  return bad_rows;
}

struct BlockEvidence {
  std::int64_t number;
  std::size_t source;
  StyleEvidence evidence;
};

// For the blocks of all ranks, the styles that streaming would give them.
std::vector<Style> styles_of(std::vector<BlockEvidence> blocks, const StoredInput& input,
                             const ExampleJob& job) {
  std::ranges::sort(blocks, {}, &BlockEvidence::number);
  std::vector<Style> styles;
  while (styles.size() < blocks.size()) {
    const std::size_t source = blocks[styles.size()].source;
    StyleVerdict verdict(job, input.sources[source].info);
    std::size_t end = styles.size();
    for (; end < blocks.size() && blocks[end].source == source; ++end) {
      verdict.add(blocks[end].evidence);
      if (!verdict.is_in_doubt()) styles.resize(end + 1, verdict.style());
    }
    styles.resize(end, verdict.style());
  }
  return styles;
}

// The ranks must keep in step to look up their keys, so each first parses its blocks onto disk.
BadRows share_examples(Reader& reader, const ExampleJob& job) {
  const Schema& schema = job.encoder.schema;
  const Ranks& ranks = job.ranks;
  struct Parsed {
    StoredBlock stored;
    StyleEvidence evidence;
    Mask is_good;
  };
  StoredInput input{.blocks = BlockStore(job.temp_dir, ranks, job.progress)};
  std::vector<StoredBlock> blocks;
  std::vector<BlockEvidence> evidence;
  std::vector<Mask> are_good;
  reader.fetch_shares(&schema);
  ranks.together("parse_rows()", [&] {
    while (reader.open_next(&schema)) {
      BoundSource& source = input.sources.emplace_back();
      reader.read(
          bind_source(reader, job, source),
          [&](ColumnBlock& block) {
            return Parsed{input.blocks.write(block, input.sources.size() - 1),
                          style_evidence(block, schema, source.binding), std::move(block.is_good)};
          },
          [&](std::vector<Parsed>& round) {
            for (Parsed& parsed : round) {
              evidence.push_back(
                  {ranks.number_of(std::ssize(blocks)), parsed.stored.source, parsed.evidence});
              blocks.push_back(parsed.stored);
              are_good.push_back(std::move(parsed.is_good));
            }
          });
    }
  });
  reader.finish();
  input.blocks.assign(std::move(blocks));
  const std::vector<Style> styles =
      styles_of(ranks.gather("share_styles()", std::move(evidence)), input, job);

  const auto adjust = [&](const StoredBlock& stored, ColumnBlock& block, BoundSource& source) {
    const std::int64_t own = &stored - input.blocks.blocks().data();
    block.is_good = std::move(are_good[own]);
    source.style = styles[ranks.number_of(own)];
  };
  BadRows bad_rows;
  scan_features(
      input, job.encoder,
      {.stage = "predicting",
       .depth = Depth::id_texts,
       .keeps_bad_rows = job.read.skip_bad_lines,
       .adjust = adjust},
      EncodedBlock(),
      [&](EncodedBlock& encoded, ScannedBlock& scanned) {
        encoded = encode_block(job.encoder, scanned, job.watch);
        encoded.bad_rows.source = scanned.stored->source;
      },
      [&](const std::vector<EncodedBlock>& round) {
        for (const EncodedBlock& block : round) {
          bad_rows.merge(block.bad_rows);
          hand_over(job, block);
        }
      });
  return bad_rows;
}

}  // namespace

EncodedBlock encode_block(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                          bool skips_bad_rows, InputWatch& watch, InputTally* for_later) {
  FeatureBlock features = skips_bad_rows ? encoder.read(source, block, Depth::id_texts)
                                         : encoder.read_strictly(source, block, Depth::id_texts);
  return encode_features(encoder, source, block, features, watch, for_later);
}

EncodedBlock encode_block(const Encoder& encoder, ScannedBlock& scanned, InputWatch& watch) {
  return encode_features(encoder, scanned.source, scanned.columns, scanned.features, watch, nullptr);
}

void read_examples(const Inputs& inputs, const ExampleJob& job) {
  const Ranks& ranks = job.ranks;
  Reader reader(inputs, job.read, ranks, job.progress, job.temp_dir);
  BadRows bad_rows = ranks.is_alone() ? stream_examples(reader, job) : share_examples(reader, job);
  bad_rows.merge(reader.bad_lines);
  bad_rows = join_bad_rows(ranks, bad_rows);
  const std::int64_t lines = ranks.sum(reader.good_lines + reader.bad_lines.count);
  if (ranks.is_first())
    warn_of_bad_rows(bad_rows, lines, job.purpose == Purpose::prediction ? "predicted nan for" : "skipped");
}

}  // namespace holdall::detail
