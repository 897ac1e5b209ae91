// Internal: Parquet and Arrow files. One child process reads all of an input's as a PyArrow dataset, and
// sends their blocks.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "holdall/data/source/inputs.h"
#include "holdall/io/child_process.h"

namespace holdall::detail {

/// Whether a file that starts so is a Parquet or Arrow file.
bool starts_table_file(std::string_view start);

/// The path by which another process can open the input, if it is a Parquet or Arrow file.
std::optional<std::filesystem::path> table_file_path(const Input& input);

/// The row groups whose middles lie among these bytes of the file. An Arrow file counts as one row group.
struct TableRange {
  std::filesystem::path path;
  std::uint64_t begin = 0;
  std::uint64_t end = UINT64_MAX;
};

/// One range, as the child sends it.
class TableFile final : public Source {
 public:
  TableFile(ChildProcess& child, const std::filesystem::path& path, const std::string& name, FileStamp stamp);

  const SourceInfo& info() const override { return info_; }
  std::unique_ptr<SourcePiece> next() override;
  /// The same, as `serialise` has written it.
  std::optional<std::string> next_serialised();

 private:
  std::string receive();
  void read(std::span<std::byte> bytes);

  ChildProcess& child_;
  File file_;
  FileStamp stamp_;
  SourceInfo info_;
  bool is_at_end_ = false;
};

class TableFiles {
 public:
  /// It starts to read them, in this order. `first_name` is for the message if it cannot.
  TableFiles(std::span<const TableRange> ranges, const std::string& first_name);

  /// The next of the files, which must be given again. The one before it must have been read to its end.
  std::unique_ptr<TableFile> open_next(const std::filesystem::path& path, const std::string& name);

 private:
  std::unique_ptr<ChildProcess> child_;
  std::vector<FileStamp> stamps_;
  std::size_t opened_ = 0;
};

/// The child's part: writes one range's rows to standard output. `first_row` is their first one's number.
void send_table(Source& table, std::int64_t first_row);

/// The default is the interpreter beside this program, as in a virtual environment, or else python3.
void set_python_for_tables(const std::filesystem::path& python);

}  // namespace holdall::detail
