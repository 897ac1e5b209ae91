#include "holdall/data/reading/reader.h"

#include <fmt/core.h>

#include <exception>
#include <utility>

#include "holdall/base/log.h"
#include "holdall/base/parallel.h"
#include "holdall/base/text.h"
#include "holdall/data/source/column_block.h"
#include "holdall/data/source/ranks.h"
#include "holdall/data/text/text_source.h"

namespace holdall::detail {

std::size_t blocks_per_round() {
  return std::min(4 * static_cast<std::size_t>(get_num_threads()), std::size_t{128});
}

std::int64_t read_rows(Source& source, const ReadJob& job) {
  const ParseContext context{job.schema,       bind_columns(source, job.schema, job.purpose, job.keep),
                             source.dialect(), job.purpose,
                             source.name(),    source.options().skip_bad_lines,
                             job.logs_ids};
  const std::size_t per_round = blocks_per_round();
  const std::string stage = "reading " + source.name();

  // A fault further on in the file must wait until the lines before it have had their say.
  std::exception_ptr read_failure;
  bool header_ahead = context.binding.header;
  // Each with whether it holds the header.
  std::vector<std::pair<TextBlock, bool>> coming;
  const auto read_round = [&] {
    try {
      while (!read_failure && coming.size() < per_round) {
        auto block = source.next();
        if (!block) break;
        const bool has_header =
            header_ahead &&
            RecordSplitter(block->text, block->first_line, context.dialect, context.file).next();
        header_ahead = header_ahead && !has_header;
        if (job.share == nullptr || job.share->takes(block->text))
          coming.emplace_back(std::move(*block), has_header);
      }
    } catch (...) {
      read_failure = std::current_exception();
    }
  };

  std::int64_t rows = 0;
  std::int64_t bad_lines = 0;
  std::string first_fault;
  bool has_doubted = false;
  std::vector<RawBlock> parsed;
  const auto consume = [&] {
    if (!parsed.empty()) job.consume(parsed);
    parsed.clear();
  };
  read_round();
  while (!coming.empty()) {
    const auto texts = std::exchange(coming, {});
    std::vector<RawBlock> blocks(texts.size());
    // One thread reads and decompresses the next round while the others parse this one.
    parallel_for(std::ssize(texts) + 2, [&](std::size_t task) {
      if (task < 2) return task == 0 ? consume() : read_round();
      RawBlock& block = blocks[task - 2];
      block = parse_block(texts[task - 2].first, context, texts[task - 2].second);
      if (job.coded_features != nullptr)
        block.coded = code_rows(std::exchange(block.words, {}), *job.coded_features);
    });
    for (const RawBlock& block : blocks) {
      rows += block.rows;
      bad_lines += block.bad_lines;
      if (!block.first_doubt.empty() && !std::exchange(has_doubted, true))
        log(LogLevel::warning, block.first_doubt);
      if (first_fault.empty()) first_fault = block.first_fault;
    }
    parsed = std::move(blocks);
    if (!job.consumes_meanwhile) consume();
    if (job.progress) job.progress({stage, source.share_read(), rows});
  }
  consume();
  if (read_failure) std::rethrow_exception(read_failure);
  if (bad_lines != 0) {
    const bool has_stand_ins = job.purpose == Purpose::prediction;
    log(LogLevel::warning,
        fmt::format("{} {} bad line(s) of {}; the first is {}",
                    has_stand_ins ? "predicted nan for" : "skipped", format_count(bad_lines),
                    format_count(rows + (has_stand_ins ? 0 : bad_lines)), first_fault));
  }
  return bad_lines;
}

std::int64_t read_rows(std::span<const std::filesystem::path> files, const ReadOptions& options,
                       const ReadJob& job) {
  std::int64_t bad_lines = 0;
  for (const auto& path : files) {
    Source source(path, options, &job.schema);
    bad_lines += read_rows(source, job);
  }
  return bad_lines;
}

}  // namespace holdall::detail
