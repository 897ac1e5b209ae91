#include "holdall/io/text_decoding.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {

std::string_view marked_encoding(std::string_view start) {
  using namespace std::string_view_literals;
  if (start.starts_with("\xef\xbb\xbf")) return "UTF-8";
  if (start.starts_with("\xff\xfe\0\0"sv) || start.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ? "UTF-16" : "";
}

Transcoder::Transcoder(std::string encoding) : encoding_(std::move(encoding)) {
  // Python's names for these are not iconv's.
  const std::string lower = lowercase(encoding_);
  const std::string name = lower == "latin-1" ? "latin1" : lower == "utf-8-sig" ? "UTF-8" : encoding_;
  iconv_t converter = iconv_open("UTF-8", name.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail("the encoding {} is unknown; `iconv --list` names those that this system has", quote(encoding_));
  converter_.reset(converter, iconv_close);
}

bool Transcoder::convert(std::string_view bytes, bool is_last, std::string& text) {
  unfinished_ += bytes;
  char* input = unfinished_.data();
  std::size_t input_left = unfinished_.size();
  int error = E2BIG;
  while (error == E2BIG) {
    std::size_t room = 2 * input_left + 16;
    text.resize(text.size() + room);
    char* output = &text[text.size() - room];
    error = iconv(converter_.get(), &input, &input_left, &output, &room) == SIZE_MAX ? errno : 0;
    text.resize(text.size() - room);
  }
  unfinished_.erase(0, unfinished_.size() - input_left);
  return error == 0 || (error == EINVAL && !is_last);
}

bool repair_utf8(std::string& text) {
  unsigned char high_bits = 0;
  for (const char letter : text) high_bits |= static_cast<unsigned char>(letter);
  if (high_bits < 0x80 || is_utf8(text)) return false;
  constexpr std::u16string_view kFrom0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kFrom0x80.size() == 32);
  std::string converted;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t length = utf8_length(rest);
    converted += rest.substr(0, length);
    if (length == 0) {
      const auto byte = static_cast<unsigned char>(rest.front());
      const unsigned code = byte < 0xA0 ? kFrom0x80[byte - 0x80] : byte;
      if (code >= 0x800) converted += static_cast<char>(0xE0 | (code >> 12));
      converted += static_cast<char>(code >= 0x800 ? 0x80 | ((code >> 6) & 0x3F) : 0xC0 | (code >> 6));
      converted += static_cast<char>(0x80 | (code & 0x3F));
    }
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  text = std::move(converted);
  return true;
}

std::string decode_document(std::string bytes, const std::string& file) {
  const std::string_view encoding = marked_encoding(bytes);
  std::string text;
  if (encoding.empty() || encoding == "UTF-8") {
    text = std::move(bytes);
    text.erase(0, encoding.empty() ? 0 : 3);
    repair_utf8(text);
  } else if (!Transcoder(std::string(encoding)).convert(bytes, true, text)) {
    fail("{}:{}: the line is not {} text", file, 1 + std::ranges::count(text, '\n'), encoding);
  }
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

}  // namespace holdall::detail
