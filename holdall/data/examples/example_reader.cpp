#include "holdall/data/examples/example_reader.h"

#include <optional>

#include "holdall/data/values/ids.h"

namespace holdall::detail {
namespace {

struct JudgedBlock {
  ColumnBlock block;
  StyleEvidence evidence;
  Style style;
};

// One source's blocks on their way to the consumer. Once a cell such as 1,234 leaves a doubt, they wait on
// disk until a later one settles it, however far on that is.
class ExampleStreamer {
 public:
  ExampleStreamer(const ExampleJob& job, BoundSource source) : job_(job), source_(std::move(source)) {}

  void add(std::vector<JudgedBlock>& round) {
    std::vector<JudgedBlock> ready;
    for (JudgedBlock& judged : round) {
      // The first verdict stands, as earlier rows may have been read by it.
      if (evidence_.decimal.is_silent()) evidence_.decimal += judged.evidence.decimal;
      if (evidence_.date_order.is_silent()) evidence_.date_order += judged.evidence.date_order;
      if (is_in_doubt()) {
        encode(ready);
        hold(judged.block);
        continue;
      }
      release();
      judged.style = style();
      ready.push_back(std::move(judged));
    }
    encode(ready);
  }

  /// Encodes the blocks that wait.
  void release() {
    std::vector<JudgedBlock> ready;
    for (Held& held : std::exchange(held_, {})) {
      const std::vector<char> bytes = spill_->read<char>(held.extent);
      ready.push_back({.block = deserialise({bytes.data(), bytes.size()}), .style = style()});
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

  bool is_in_doubt() const {
    return source_.info.kind != SourceKind::rows &&
           ((!job_.read.decimal && evidence_.decimal.is_open()) ||
            (!job_.read.date_order && evidence_.date_order.is_open()));
  }

  Style style() const { return style_for(source_.info, job_.read, evidence_, job_.encoder.schema); }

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
      for (const ColumnWarning& warning : block.warnings) job_.watch.warnings.give(warning);
      bad_rows.merge(block.bad_rows);
      job_.consume(block);
    }
  }

  const ExampleJob& job_;
  BoundSource source_;
  StyleEvidence evidence_;
  std::unique_ptr<Spill> spill_;
  std::vector<Held> held_;
};

}  // namespace

EncodedBlock encode_block(const Encoder& encoder, const BoundSource& source, const ColumnBlock& block,
                          bool skips_bad_rows, InputWatch& watch) {
  FeatureBlock features = skips_bad_rows ? encoder.read(source, block, Depth::id_texts)
                                         : encoder.read_strictly(source, block, Depth::id_texts);
  EncodedBlock encoded{encoder.encode(features), features.is_good, {}, features.bad_rows, features.warnings};
  watch.unmatched.add(features);
  watch.unknown.add(features, std::vector<std::uint32_t>(features.is_good.begin(), features.is_good.end()));
  for (std::size_t row = 0; row < block.rows() && !source.binding.kept.empty(); ++row) {
    for (const std::size_t column : source.binding.kept)
      encoded.kept.push_back(text_of(block.columns[column][row]));
  }
  return encoded;
}

void read_examples(const Inputs& inputs, const ExampleJob& job) {
  const Schema& schema = job.encoder.schema;
  Reader reader(inputs, job.read, Ranks(), job.progress);
  BadRows bad_rows;
  for (std::size_t position = 0; reader.open_next(&schema); ++position) {
    BoundSource source{reader.source(), bind_columns(reader.source(), schema, job.purpose, job.keep)};
    const Selection selection = selection_for(source.info, schema, source.binding);
    const Binding binding = source.binding;
    source.info.first_rows = {};
    ExampleStreamer streamer(job, std::move(source));
    reader.read(
        selection,
        [&](ColumnBlock& block) {
          const StyleEvidence evidence = style_evidence(block, schema, binding);
          return JudgedBlock{std::move(block), evidence};
        },
        [&](std::vector<JudgedBlock>& round) { streamer.add(round); });
    streamer.release();
    streamer.bad_rows.source = position;
    bad_rows.merge(streamer.bad_rows);
  }
  bad_rows.merge(reader.bad_lines);
  warn_of_bad_rows(bad_rows, reader.good_lines + reader.bad_lines.count,
                   job.purpose == Purpose::prediction ? "predicted nan for" : "skipped");
}

}  // namespace holdall::detail
