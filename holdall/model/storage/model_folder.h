// Internal: the names of a model's files, and where in its folder each may lie.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace holdall::detail {

inline constexpr std::string_view kModelFormat = "holdall-model";
inline constexpr int kModelVersion = 5;
inline constexpr std::string_view kManifest = "model.json";
inline constexpr std::string_view kConfigFile = "config.toml";
inline constexpr std::string_view kMetricsFile = "metrics.json";
inline constexpr std::string_view kVocabularies = "vocabularies.safetensors";
inline constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;
/// It describes one model, so it goes when that is replaced.
inline constexpr std::string_view kReportFile = "report.html";
/// A subfolder for a new model's files. Once its manifest is among them, it is the folder's model.
inline constexpr std::string_view kIncomingFolder = ".holdall-incoming";

/// What a file is called where another has its usual name: "config.holdall.toml" for "config.toml".
std::string spare_name(std::string_view name);
/// In the order in which a reader tries them, which is also the one in which files move.
std::array<std::filesystem::path, 3> places_of(const std::filesystem::path& folder, std::string_view name);

/// Of the files that saving may write. The tensors' are those of this rank.
std::vector<std::string> usual_names(std::optional<int> rank = {});
/// Whether a model's folder may need this name.
bool is_model_file(std::string_view name);
/// Whether it holds a model, whole or not, and so no data.
bool is_model_folder(const std::filesystem::path& path);

/// What a manifest lists for such a file. Throws if it cannot be read.
std::string checksum_of_file(const std::filesystem::path& path);

}  // namespace holdall::detail
