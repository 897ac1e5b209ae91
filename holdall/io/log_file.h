// Internal: the files that monitors write while a run goes on.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "holdall/base/enum_names.h"
#include "holdall/io/file.h"

namespace holdall::detail {

/// Each such file has its kind's name near its start, which tells it from a user's own files.
enum class OutputKind : std::uint8_t { stats, metrics, trace, recording, params, report };

constexpr auto enum_names(OutputKind) {
  return std::to_array<std::string_view>({"holdall-stats", "holdall-metrics", "holdall-trace",
                                          "holdall-recording", "holdall-params", "holdall-report"});
}

bool is_output(const std::filesystem::path& path, OutputKind kind);

/// Makes the path's folder. Throws if it cannot be written, or holds anything but an earlier file of this
/// kind.
void check_output(const std::filesystem::path& path, OutputKind kind);

/// The absolute path, with `{rank}` filled in, and checked.
std::filesystem::path prepare_output(const std::filesystem::path& path, OutputKind kind);

/// A file that grows by whole pieces: one that cannot be written is taken back. What it held before stays
/// until the first piece. A later LogFile of this process takes the file over, and one of another is refused.
class LogFile {
 public:
  /// `footer` follows the last piece at all times, unless the file is a pipe or a device.
  explicit LogFile(const std::filesystem::path& path, std::string footer = {});

  void append(std::string_view piece);

 private:
  struct Claim;
  void start();

  File file_;
  /// Empty for a pipe or a device.
  std::filesystem::path canonical_path_;
  std::string footer_;
  std::shared_ptr<Claim> claim_;
  std::uint64_t size_ = 0;
};

}  // namespace holdall::detail
