// Internal: a schema from the first rows of a file and the user's overrides.
#pragma once

#include <span>
#include <string>

#include "holdall/data/options.h"
#include "holdall/data/text/text_file.h"

namespace holdall::detail {

/// `Label::column` of a schema without a label.
inline constexpr std::size_t kNoLabel = static_cast<std::size_t>(-1);

enum class LabelNeed : std::uint8_t { required, optional };

/// `notes` gets what the user should know of its guesses.
Schema infer_schema(Source& source, const DataOptions& options, std::span<const ColumnOptions> overrides,
                    LabelNeed need = LabelNeed::required, std::vector<std::string>* notes = nullptr);

}  // namespace holdall::detail
