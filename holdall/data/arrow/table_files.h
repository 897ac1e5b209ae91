// Internal: Parquet and Arrow files. One child process reads all of an input's as a PyArrow dataset, and
// sends their blocks.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "holdall/data/source/inputs.h"
#include "holdall/io/child_process.h"

namespace holdall::detail {

/// The path by which another process can open the input, if it is a Parquet or Arrow file.
std::optional<std::filesystem::path> table_file_path(const Input& input);

class TableFiles {
 public:
  /// It starts to read them, in this order. `first_name` is for the message if it cannot.
  TableFiles(const Paths& paths, const std::string& first_name);

  /// The next of the files, which must be given again. The one before it must have been read to its end.
  std::unique_ptr<Source> open_next(const std::filesystem::path& path, const std::string& name);

 private:
  std::unique_ptr<ChildProcess> child_;
  std::vector<FileStamp> stamps_;
  std::size_t opened_ = 0;
};

/// The child's part: writes one file's rows to standard output.
void send_table(Source& table);

/// The default is the interpreter beside this program, as in a virtual environment, or else python3.
void set_python_for_tables(const std::filesystem::path& python);

}  // namespace holdall::detail
