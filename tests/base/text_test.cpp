#include "holdall/base/text.h"

#include "holdall/base/unicode.h"
#include "tests/support/support.h"

namespace holdall::test {
namespace {

TEST(Text, QuotedTextCannotControlATerminal) {
  EXPECT_EQ(detail::quote("a\x1b[2J\xff\xc2\x9b é"), "\"a\\x1b[2J\\xff\\xc2\\x9b é\"");
  EXPECT_LT(detail::quote(std::string(10000, 'x')).size(), 100U);
}

TEST(Text, SuggestsOnlyWhatIsNear) {
  const std::vector<std::string> keys = {"model.dim", "train.batch_size"};
  EXPECT_THAT(detail::suggestion("modle.dim", keys), HasSubstr("model.dim"));
  EXPECT_THAT(detail::suggestion("batch_size", keys), HasSubstr("train.batch_size"));
  EXPECT_EQ(detail::suggestion("colour", keys), "");
}

TEST(Text, FormatsSizes) {
  EXPECT_EQ(detail::format_count(-1234567), "-1,234,567");
  EXPECT_EQ(detail::format_count(-123), "-123");
  EXPECT_EQ(detail::format_bytes(3 << 19), "1.5 MiB");
}

TEST(Text, IsMadeSafeForATerminal) {
  EXPECT_EQ(detail::printable("é\t\x1b\xc2\x85\xff\xed\xa0\x80"), R"(é\t\x1b\xc2\x85\xff\xed\xa0\x80)");
}

TEST(Unicode, AccentsAreComposedAndNearMatchesFolded) {
  EXPECT_EQ(detail::composed("Zoe\u0301"), "Zoé");
  EXPECT_EQ(detail::composed("\xff"), "\xff");
  EXPECT_EQ(detail::folded("ZOÉ Ж"), "zoe ж");
}

}  // namespace
}  // namespace holdall::test
