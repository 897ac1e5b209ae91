// Internal: which files belong in a model's folder, so that saving destroys no others.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "holdall/data/options.h"
#include "holdall/data/vocabulary/side_files.h"
#include "holdall/sharding/shard_arrays.h"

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

/// Whether a model's folder needs this name.
bool is_model_file(std::string_view name);
/// Whether it holds a model, whole or not, and so no data.
bool is_model_folder(const std::filesystem::path& path);

/// A run, which holds the folder's lock, may also replace the checkpoints in it. One that is under way keeps
/// whatever has appeared there meanwhile, such as its log, and does not throw its work away.
enum class Writer : std::uint8_t { anyone, new_run, run_under_way };

/// Returns what monitors wrote, which stays. Throws for anything else that is no part of an earlier model.
Paths files_to_keep(const std::filesystem::path& folder, Writer writer);
/// Puts one of those in the new folder.
void carry_over(const std::filesystem::path& source, const std::filesystem::path& folder);

}  // namespace holdall::detail
