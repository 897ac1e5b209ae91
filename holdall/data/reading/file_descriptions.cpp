#include "holdall/data/reading/file_descriptions.h"

#include <nlohmann/json.hpp>

namespace holdall::detail {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dialect, format, delimiter, quotes, delimiter_tail, has_backslashes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CutRules, dialect, max_line_bytes, skips_bad_lines, lines_end_in_cr,
                                   block_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TextRest, offset, carry, first_line, rules)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceInfo, kind, format, columns, has_header, has_rows,
                                   is_first_column_unnamed, has_semicolons, first_rows, warnings)

// As CBOR, since a carry may end in the middle of a character.
std::string serialise(std::span<const FileDescription> files) {
  nlohmann::json all = nlohmann::json::array();
  for (const auto& [position, info, dialect, rest] : files)
    all.push_back({position, info, dialect, rest ? nlohmann::json(*rest) : nlohmann::json()});
  std::string bytes;
  nlohmann::json::to_cbor(all, bytes);
  return bytes;
}

std::vector<FileDescription> deserialise_descriptions(const std::string& bytes) {
  std::vector<FileDescription> files;
  for (const nlohmann::json& file : nlohmann::json::from_cbor(bytes)) {
    files.push_back({file.at(0), file.at(1), file.at(2)});
    if (!file.at(3).is_null()) files.back().rest = file.at(3).get<TextRest>();
  }
  return files;
}

}  // namespace holdall::detail
