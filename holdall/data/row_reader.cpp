#include "holdall/data/row_reader.h"

#include <exception>
#include <utility>

#include "holdall/base/parallel.h"
#include "holdall/data/row_parser.h"

namespace holdall::detail {

std::size_t blocks_per_round() {
  return std::min(4 * static_cast<std::size_t>(get_num_threads()), std::size_t{128});
}

void read_rows(Source& source, const ReadJob& job) {
  const ParseContext context{job.schema, bind_columns(source, job.schema, job.purpose, job.keep),
                             source.dialect(), job.purpose, source.name()};
  const std::size_t per_round = blocks_per_round();
  const std::string stage = "reading " + source.name();

  // A fault further on in the file must wait until the lines before it have had their say.
  std::exception_ptr read_failure;
  std::vector<TextBlock> coming;
  const auto read_round = [&] {
    try {
      while (!read_failure && coming.size() < per_round) {
        auto block = source.next();
        if (!block) break;
        coming.push_back(std::move(*block));
      }
    } catch (...) {
      read_failure = std::current_exception();
    }
  };

  bool header_ahead = context.binding.header;
  std::int64_t rows = 0;
  read_round();
  while (!coming.empty()) {
    const std::vector<TextBlock> texts = std::exchange(coming, {});
    std::size_t header_block = texts.size();
    for (std::size_t index = 0; header_ahead && index < texts.size(); ++index) {
      header_ahead =
          !RecordSplitter(texts[index].text, texts[index].first_line, context.dialect, context.file).next();
      if (!header_ahead) header_block = index;
    }
    std::vector<RawBlock> blocks(texts.size());
    // One thread reads and decompresses the next round while the others parse this one.
    parallel_for(std::ssize(texts) + 1, [&](std::size_t task) {
      if (task == 0) return read_round();
      blocks[task - 1] = parse_block(texts[task - 1], context, task - 1 == header_block);
    });
    for (const RawBlock& block : blocks) rows += block.rows;
    job.consume(blocks);
    if (job.progress) job.progress({stage, source.share_read(), rows});
  }
  if (read_failure) std::rethrow_exception(read_failure);
}

void read_rows(std::span<const std::filesystem::path> files, const ReadOptions& options, const ReadJob& job) {
  for (const auto& path : files) {
    Source source(path, options);
    read_rows(source, job);
  }
}

}  // namespace holdall::detail
