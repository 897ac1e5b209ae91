// Internal: records to raw rows.
#pragma once

#include <string>

#include "holdall/data/raw_rows.h"
#include "holdall/data/reading/binding.h"

namespace holdall::detail {

struct ParseContext {
  const Schema& schema;
  Binding binding;
  Dialect dialect;
  Purpose purpose;
  std::string file;
  bool skips_bad_lines = false;
  bool logs_ids = false;
};

/// Throws ValueError with file, line, column and cause at the first malformed record, unless it skips those.
RawBlock parse_block(const TextBlock& text, const ParseContext& context, bool starts_with_header);

}  // namespace holdall::detail
