// Internal: telling the files that monitors and reports write from a user's own.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "holdall/base/enum_names.h"

namespace holdall::detail {

/// Each such file has its kind's name near its start.
enum class OutputKind : std::uint8_t { stats, metrics, trace, recording, params, report };

constexpr auto enum_names(OutputKind) {
  return std::to_array<std::string_view>({"holdall-stats", "holdall-metrics", "holdall-trace",
                                          "holdall-recording", "holdall-params", "holdall-report"});
}

/// Whether it is a regular file with this text near its start.
bool is_marked(const std::filesystem::path& path, std::string_view mark);

bool is_output(const std::filesystem::path& path, OutputKind kind);

/// Throws if the path cannot be written, or holds anything but an earlier file of this kind. It changes
/// nothing.
void check_output(const std::filesystem::path& path, OutputKind kind);

/// With `{rank}` filled in.
std::filesystem::path path_of_rank(const std::filesystem::path& path);

/// The absolute path, with `{rank}` filled in, and checked. It makes the path's folder.
std::filesystem::path prepare_output(const std::filesystem::path& path, OutputKind kind);

}  // namespace holdall::detail
