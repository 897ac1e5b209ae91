// Internal: JSON files that name their format and version, and carry their own checksum.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "holdall/model/storage/json.h"

namespace holdall::detail {

struct SealedFormat {
  std::string_view name;
  /// The one that is written. Earlier ones are read too.
  int version = 1;
};

std::string sealed_text(const Json& content, const SealedFormat& format);

/// Throws ValueError for another format, a later version or a wrong checksum, which it leaves out of the
/// result.
Json read_sealed(const std::filesystem::path& path, const SealedFormat& format);

/// What lies too deep for any of Holdall's files is left out.
Json parse_json(const std::string& text);

/// Runs `body`, and blames the file for JSON that is malformed or lacks something.
void naming_damage(const std::filesystem::path& path, const std::function<void()>& body);

}  // namespace holdall::detail
