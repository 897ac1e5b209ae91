// Internal: bytes of text in any encoding, as UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace holdall::detail {

/// "UTF-8", "UTF-16" or "UTF-32" if `start` begins with that byte-order mark, and otherwise empty.
std::string_view marked_encoding(std::string_view start);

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

/// Takes the bytes that are not UTF-8 as Windows-1252, in which Excel saves CSV, and which includes Latin-1.
/// Returns whether there were any.
bool repair_utf8(std::string& text);

/// A small file's bytes as UTF-8, with no byte-order mark and with line feeds. `file` is for the message.
std::string decode_document(std::string bytes, const std::string& file);

}  // namespace holdall::detail
