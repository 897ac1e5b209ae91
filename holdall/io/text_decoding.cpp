#include "holdall/io/text_decoding.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {

Transcoder::Transcoder(std::string encoding) : encoding_(std::move(encoding)) {
  iconv_t converter = iconv_open("UTF-8", encoding_.c_str());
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

}  // namespace holdall::detail
