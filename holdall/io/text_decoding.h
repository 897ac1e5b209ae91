// Internal: bytes of text in any encoding, as UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace holdall::detail {

/// Converts a text piece by piece. The pieces may end within a character.
class Transcoder {
 public:
  /// `encoding` is a name that iconv knows. Throws ValueError for any other.
  explicit Transcoder(std::string encoding);

  /// Appends to `text`. False, after all that came before, at bytes that the encoding does not have.
  bool convert(std::string_view bytes, bool is_last, std::string& text);
  const std::string& encoding() const { return encoding_; }

 private:
  std::string encoding_;
  std::shared_ptr<void> converter_;
  std::string unfinished_;
};

}  // namespace holdall::detail
