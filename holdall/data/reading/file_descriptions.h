// Internal: what the rank that opens a file tells the others of it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "holdall/data/text/text_source.h"

namespace holdall::detail {

struct FileDescription {
  /// Among the inputs.
  std::size_t position = 0;
  /// Its name stays out, as each rank may have its own path to the file.
  SourceInfo info;
  Dialect dialect;
  std::optional<TextRest> rest;
};

std::string serialise(std::span<const FileDescription> files);
std::vector<FileDescription> deserialise_descriptions(const std::string& bytes);

}  // namespace holdall::detail
