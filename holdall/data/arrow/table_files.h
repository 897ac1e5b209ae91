// Internal: where tables come from: data frames in this process, and files that Python reads.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/data/text/byte_stream.h"

namespace holdall::detail {

/// While it lives, its path stands for the stream wherever files are read. It can be read once.
class MountedTable {
 public:
  explicit MountedTable(std::unique_ptr<ByteStream> stream);
  ~MountedTable();
  MountedTable(const MountedTable&) = delete;
  MountedTable& operator=(const MountedTable&) = delete;

  const std::filesystem::path& path() const { return path_; }

  static bool is_mounted(const std::filesystem::path& path);
  /// Null for any other path.
  static std::unique_ptr<ByteStream> take(const std::filesystem::path& path);

 private:
  std::filesystem::path path_;
};

/// A Parquet or Arrow file, which the Python package reads in a child process.
std::unique_ptr<ByteStream> open_table_file(const std::filesystem::path& path);

/// The default is the interpreter beside this program, as in a virtual environment, or else python3.
void set_python_for_tables(const std::filesystem::path& python);

}  // namespace holdall::detail
