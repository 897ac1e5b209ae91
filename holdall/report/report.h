#pragma once

#include <filesystem>

namespace holdall {

/// Writes `report.html` in a model's folder, and returns its path. The page needs no other file and no
/// network.
std::filesystem::path write_report(const std::filesystem::path& folder);

}  // namespace holdall
