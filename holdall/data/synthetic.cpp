#include "holdall/data/synthetic.h"

#include <fmt/compile.h>

#include <array>
#include <cmath>
#include <iterator>
#include <vector>

#include "holdall/base/zipf.h"
#include "holdall/data/synthetic_file.h"

namespace holdall {
namespace {

constexpr int kNumbers = 13;
constexpr std::array<std::int64_t, 26> kCategorySizes = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
constexpr double kSkew = 1.05;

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

}  // namespace

void generate_click_log(const std::filesystem::path& path, std::int64_t rows, std::uint64_t seed,
                        const ProgressHandler& progress) {
  std::vector<detail::ZipfIds> categories;
  categories.reserve(kCategorySizes.size());
  for (const std::int64_t size : kCategorySizes) categories.emplace_back(size, kSkew);
  const auto append = [&](std::int64_t row, std::string& text) {
    append_row(categories, detail::RandomStream(detail::random_bits(seed, row)), text);
  };
  detail::write_generated(path, rows, append, progress);
}

}  // namespace holdall
