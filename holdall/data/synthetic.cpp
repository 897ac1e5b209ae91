#include "holdall/data/synthetic.h"

#include <fmt/compile.h>
#include <zlib.h>

#include <array>
#include <cmath>
#include <iterator>
#include <vector>

#include "holdall/base/fail.h"
#include "holdall/base/parallel.h"
#include "holdall/base/zipf.h"
#include "holdall/io/atomic.h"

namespace holdall {
namespace {

constexpr int kNumbers = 13;
constexpr std::array<std::int64_t, 26> kCategorySizes = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
constexpr double kSkew = 1.05;
constexpr std::int64_t kRowsPerBlock = 4096;

// A fixed number in (-1, 1) for each value of each column, and for each use of it.
double hidden_effect(std::size_t column, std::int64_t id, int use) {
  return 2 * detail::unit_interval(detail::random_bits(column, id, use)) - 1;
}

void append_row(const std::vector<detail::ZipfIds>& categories, detail::RandomStream random,
                std::string& text) {
  const std::size_t label_position = text.size();
  text += '0';
  double logit = -1.3;
  for (int column = 0; column < kNumbers; ++column) {
    text += '\t';
    if (random.uniform() < 0.1 * (column % 4)) continue;
    const double level = random.uniform();
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"),
                   static_cast<int>(std::expm1(level * (3 + column % 6))));
    logit += (level - 0.5) * (column % 3 - 1) * 0.7;
  }
  double previous_factor = 0;
  for (std::size_t column = 0; column < categories.size(); ++column) {
    const std::int64_t id = categories[column].id(random);
    // An odd multiplier is one to one, so distinct ids stay distinct.
    const std::uint32_t hash = static_cast<std::uint32_t>(id + column * 0x1000193) * 0x9E3779B1U;
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("\t{:08x}"), hash);
    const double factor = hidden_effect(column, id, 1);
    logit += 0.35 * hidden_effect(column, id, 0) + 0.4 * factor * previous_factor;
    previous_factor = factor;
  }
  text += '\n';
  if (random.uniform() * (1 + std::exp(-logit)) < 1) text[label_position] = '1';
}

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
  if (status != Z_STREAM_END) detail::fail<Error>("zlib failed to compress, with status {}", status);
  return packed;
}

}  // namespace

void generate_click_log(const std::filesystem::path& path, std::int64_t rows, std::uint64_t seed,
                        const ProgressHandler& progress) {
  if (rows < 1 || rows > std::int64_t{1} << 40)
    detail::fail("the number of rows must be from 1 to 2^40, not {}", rows);
  std::vector<detail::ZipfIds> categories;
  categories.reserve(kCategorySizes.size());
  for (const std::int64_t size : kCategorySizes) categories.emplace_back(size, kSkew);
  detail::AtomicFile output(path);
  std::vector<std::string> blocks(4 * static_cast<std::size_t>(get_num_threads()));
  for (std::int64_t done = 0; done < rows; done += kRowsPerBlock * std::ssize(blocks)) {
    detail::parallel_for(std::ssize(blocks), [&](std::int64_t index) {
      std::string text;
      const std::int64_t first = done + index * kRowsPerBlock;
      for (std::int64_t row = first; row < std::min(rows, first + kRowsPerBlock); ++row) {
        append_row(categories, detail::RandomStream(detail::random_bits(seed, row)), text);
      }
      blocks[index] = path.extension() == ".gz" && !text.empty() ? gzip(std::move(text)) : std::move(text);
    });
    for (const std::string& block : blocks) output.file().write(block);
    if (progress) progress({"generating", static_cast<double>(done) / static_cast<double>(rows), done});
  }
  output.commit();
}

}  // namespace holdall
