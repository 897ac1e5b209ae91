// Internal: from what a user gives to the files and frames that are read.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "holdall/data/options.h"
#include "holdall/data/source/source.h"

namespace holdall::detail {

inline constexpr const char* kStandardInput = "-";

/// A path, or else a source that is open already, such as a data frame.
struct Input {
  /// For messages.
  std::string name() const;
  /// The names and values of the folders named NAME=VALUE on its path.
  std::vector<std::pair<std::string, std::string>> partition() const;

  std::filesystem::path path;
  std::shared_ptr<Source> source;
  /// Such a file is passed over if it holds nothing.
  bool is_from_folder = false;
  std::vector<SharedCell> shared;
};

using Inputs = std::vector<Input>;

Inputs inputs_of(std::span<const std::filesystem::path> paths);

/// Puts a folder's files in its place, and a pattern's matches. docs/data.md has the rules.
Inputs expand(const Inputs& inputs);

/// Keeps each file once, however it is named. They are expanded. Returns a warning if any was repeated.
std::optional<std::string> drop_repeats(Inputs& inputs);

/// Removes from `training` the files that are among `held_out`, unless nothing would be left. Both are
/// expanded. `role` is what those are for. Returns a warning about each such file.
std::vector<std::string> leave_out(Inputs& training, const Inputs& held_out, std::string_view role);

/// What shows that a regular file has changed. Any other never does.
class FileStamp {
 public:
  explicit FileStamp(int descriptor);
  /// Throws ValueError if it differs from the stamp that the file had before.
  void check_is(const FileStamp& before, const std::string& name) const;
  [[noreturn]] static void fail_changed(const std::string& name);

 private:
  std::array<std::int64_t, 3> size_and_time_{};
};

}  // namespace holdall::detail
