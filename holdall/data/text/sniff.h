// Internal: telling how a file is written from its first lines.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "holdall/data/options.h"
#include "holdall/data/text/records.h"

namespace holdall::detail {

using Cells = std::vector<std::string>;

/// Throws ValueError, naming what the file seems to be, unless `start` could begin a text file.
void refuse_binary(std::string_view start, const std::string& file);

Dialect sniff_dialect(std::string_view start, const ReadOptions& options);

enum class HeaderSigns : std::uint8_t {
  none,
  /// Words that do not recur below, as a row of rare ids has too.
  weak,
  /// Words above columns of numbers.
  strong
};

/// How much the first of `rows` looks like names and not like the others.
HeaderSigns header_signs(std::span<const Cells> rows);

}  // namespace holdall::detail
