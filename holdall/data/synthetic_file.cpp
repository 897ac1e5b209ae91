#include "holdall/data/synthetic_file.h"

#include <zlib.h>

#include <vector>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/io/atomic.h"

namespace holdall::detail {
namespace {

constexpr std::int64_t kRowsPerBlock = 4096;

// Each block is a gzip member of its own, so that blocks compress in parallel.
std::string gzip(std::string text) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  const int status = deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  if (status != Z_STREAM_END) fail<Error>("zlib failed to compress, with status {}", status);
  return packed;
}

}  // namespace

void write_generated(const std::filesystem::path& path, std::int64_t rows,
                     const std::function<void(std::int64_t, std::string&)>& append,
                     const ProgressHandler& progress) {
  if (rows < 1 || rows > std::int64_t{1} << 40)
    fail("the number of rows must be from 1 to 2^40, not {}", rows);
  AtomicFile output(path);
  std::vector<std::string> blocks(4 * static_cast<std::size_t>(get_num_threads()));
  for (std::int64_t done = 0; done < rows; done += kRowsPerBlock * std::ssize(blocks)) {
    parallel_for(std::ssize(blocks), [&](std::int64_t index) {
      std::string text;
      const std::int64_t first = done + index * kRowsPerBlock;
      for (std::int64_t row = first; row < std::min(rows, first + kRowsPerBlock); ++row) append(row, text);
      blocks[index] = path.extension() == ".gz" && !text.empty() ? gzip(std::move(text)) : std::move(text);
    });
    for (const std::string& block : blocks) output.file().write(block);
    if (progress) progress({"generating", static_cast<double>(done) / static_cast<double>(rows), done});
  }
  output.commit();
}

}  // namespace holdall::detail
