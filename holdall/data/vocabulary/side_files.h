// Internal: the parts of a model that predicting does not need. They stay on disk.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "holdall/io/file.h"

namespace holdall::detail {

inline constexpr std::string_view kIdFile = "ids.safetensors";
inline constexpr std::string_view kAdmissionFile = "admission.safetensors";

/// By their names in a model's folder. Of several ranks that train, only the first has them.
using SideFiles = std::map<std::string_view, File>;

}  // namespace holdall::detail
