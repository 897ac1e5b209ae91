#include "holdall/model/storage/model_folder.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "holdall/data/examples/side_file.h"
#include "holdall/data/interactions/histories.h"
#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/io/checksum.h"
#include "holdall/io/output_kind.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {

namespace fs = std::filesystem;

std::string spare_name(std::string_view name) {
  const std::size_t dot = std::min(name.rfind('.'), name.size());
  return std::string(name).insert(dot, ".holdall");
}

std::array<fs::path, 3> places_of(const fs::path& folder, std::string_view name) {
  return {folder / kIncomingFolder / name, folder / spare_name(name), folder / name};
}

std::vector<std::string> usual_names(std::optional<int> rank) {
  std::vector<std::string> names = {tensor_file(false, rank), tensor_file(true, rank)};
  for (const std::string_view name :
       {kManifest, kConfigFile, kMetricsFile, kVocabularies, kIdFile, kAdmissionFile, kWaitingFile,
        kHeldBackFile, kSideFilesFile, kHistoriesFile})
    names.emplace_back(name);
  return names;
}

bool is_model_file(std::string_view name) {
  const std::size_t dash = name.find('-');
  std::optional<int> rank;
  if (dash != std::string_view::npos) std::from_chars(&name[dash] + 1, name.end(), rank.emplace());
  const auto is_for = [&](std::string_view usual) { return name == usual || name == spare_name(usual); };
  return is_for(kReportFile) || std::ranges::any_of(usual_names(rank), is_for);
}

bool is_model_folder(const fs::path& path) {
  // Holdall's tensor files begin with their checksums.
  constexpr std::string_view kMark = "\"xxh3:";
  return is_marked(path / kVocabularies, kMark) || is_marked(path / spare_name(kVocabularies), kMark) ||
         std::ranges::any_of(places_of(path, kManifest),
                             [](const fs::path& place) { return is_marked(place, kModelFormat); });
}

std::string checksum_of_file(const fs::path& path) {
  return path.extension() == ".safetensors" ? SafetensorsReader(path).header_checksum()
                                            : text_checksum(read_text(path, kMaxTextBytes));
}

}  // namespace holdall::detail
