#pragma once

#include <filesystem>

namespace holdall {

class Model;

/// Writes `report.html` in a model's folder, and returns its path. The page needs no other file and no
/// network.
std::filesystem::path write_report(const std::filesystem::path& folder);
/// The same for a model in memory. It replaces no file but an earlier report.
void write_report(const Model& model, const std::filesystem::path& file);

}  // namespace holdall
