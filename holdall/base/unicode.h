// Internal: what Holdall asks of Unicode.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace holdall::detail {

bool is_utf8(std::string_view text);
bool is_ascii(std::string_view text);

struct CodePoint {
  char32_t code = 0;
  std::size_t bytes = 0;
};

/// Nothing if `text` is empty, or does not start with a UTF-8 character.
std::optional<CodePoint> first_code_point(std::string_view text);
bool is_currency_sign(char32_t code);

/// With its accents composed, which is the form NFC. Text that is not UTF-8 stays as it is.
std::string composed(std::string_view text);
/// Without case, accents and the differences between forms of one character. It serves to find near matches.
std::string folded(std::string_view text);

}  // namespace holdall::detail
