// Internal: a schema from the first rows of a file and the user's overrides.
#pragma once

#include <span>
#include <string>

#include "holdall/data/options.h"
#include "holdall/data/source.h"

namespace holdall::detail {

/// `Label::column` of a schema without a label.
inline constexpr std::size_t kNoLabel = static_cast<std::size_t>(-1);

enum class LabelNeed : std::uint8_t { required, optional };

Schema infer_schema(Source& source, const DataOptions& options, std::span<const ColumnOptions> overrides,
                    LabelNeed need = LabelNeed::required);

/// The names in a header line, with a stand-in for each empty one. Throws if a name occurs twice.
Cells header_names(Cells cells, const std::string& file);

/// The position of a column given by name, or by its number from 1. `purpose` goes into the error.
std::size_t find_column(std::span<const std::string> names, const std::string& name, std::string_view purpose,
                        const std::string& file);

}  // namespace holdall::detail
