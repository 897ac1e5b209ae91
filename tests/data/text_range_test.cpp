#include "holdall/data/text/text_range.h"

#include <deque>
#include <set>

#include "holdall/base/random.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

struct QuotedText {
  std::string text;
  std::set<std::size_t> record_ends;
};

// Some quoted cells hold what looks like many records, with quotes of their own.
QuotedText quoted_text(detail::RandomStream& random) {
  QuotedText result;
  while (result.text.size() < 600'000) {
    const std::uint64_t lines = random.below(200) == 0 ? random.below(20'000) : random.below(3);
    result.text += lines == 0 ? "7,plain" : "7,\"";
    for (std::uint64_t line = 0; line < lines; ++line)
      result.text += random.below(2) == 0 ? "8,\"\"x\"\"\n" : "9,y\n";
    result.text += lines == 0 ? "\n" : "\"\n";
    result.record_ends.insert(result.text.size());
  }
  if (random.below(2) == 0) result.text.pop_back();
  result.record_ends.insert(result.text.size());
  return result;
}

TEST(TextRange, RangesThatAreCutAnywhereGiveEachRecordOnceAndWhole) {
  const TempDir folder;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    detail::RandomStream random(seed);
    const auto [text, record_ends] = quoted_text(random);
    detail::Spill spill(folder / "");
    std::deque<detail::TextRange> ranges;
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view own = rest.substr(0, 1 + random.below(random.below(3) == 0 ? 20 : 200'000));
      rest.remove_prefix(own.size());
      ranges.emplace_back(detail::CutRules{.max_line_bytes = 1 << 20, .block_bytes = 70'000}, rest.empty(),
                          spill, [&](std::string& bytes, std::size_t count) {
                            bytes += own.substr(0, count);
                            own.remove_prefix(std::min(count, own.size()));
                          });
    }
    // From the last to the first, each gets the tail of the round before, as ranks do.
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (std::size_t index = ranges.size(); index-- != 0;)
        has_changed |= ranges[index].follow(index == 0 ? "" : ranges[index - 1].tail());
    }
    std::string joined;
    for (const detail::TextRange& range : ranges) {
      for (const detail::TextRange::Block& block : range.blocks()) {
        const std::vector<char> bytes = spill.read<char>(block.extent);
        joined.append(bytes.data(), bytes.size());
        EXPECT_TRUE(record_ends.contains(joined.size()));
        EXPECT_EQ(block.line_breaks, std::ranges::count(bytes, '\n'));
      }
    }
    EXPECT_TRUE(joined == text);
  }
}

}  // namespace
}  // namespace holdall::test
