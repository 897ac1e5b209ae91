#include "holdall/data/arrow/table_files.h"

#include <cstdio>
#include <mutex>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"

namespace holdall::detail {
namespace {

// Modules in the current folder must not be imported.
constexpr const char* kReaderProgram =
    "import sys; sys.path = [p for p in sys.path if p]; from holdall._table_files import main; main()";

// The command and the Python package may be of different releases. The number rises with any change to these
// messages or to `serialise`.
constexpr std::uint32_t kMessageMark = 0x484F4C02;

// NOLINTNEXTLINE(performance-enum-size): a head has no padding, whose bytes would be sent unset
enum class TableMessage : std::uint32_t { columns, block, last_block };

struct MessageHead {
  std::uint32_t mark = kMessageMark;
  TableMessage kind = TableMessage::columns;
  std::uint64_t bytes = 0;
};

void send_message(TableMessage kind, std::string_view bytes) {
  const MessageHead head{.kind = kind, .bytes = bytes.size()};
  if (std::fwrite(&head, sizeof head, 1, stdout) != 1 ||
      std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0)
    throw IoError("cannot write the table", errno);
}

struct ChosenPython {
  std::mutex mutex;
  std::filesystem::path path;
};

ChosenPython& chosen_python() {
  static ChosenPython python;
  return python;
}

std::string python_for_tables() {
  const std::scoped_lock lock(chosen_python().mutex);
  if (!chosen_python().path.empty()) return chosen_python().path;
  // Set by the script that pip installs as the command.
  if (const char* own = std::getenv("_HOLDALL_PYTHON")) return own;
  std::error_code ignored;
  const auto beside = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "python3";
  return std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

}  // namespace

TableFile::TableFile(ChildProcess& child, const std::filesystem::path& path, const std::string& name,
                     FileStamp stamp)
    : child_(child), file_(File::open(path)), stamp_(stamp), info_{.name = name, .kind = SourceKind::table} {
  const auto json = nlohmann::json::parse(receive());
  info_.columns = json.at("columns");
  info_.has_rows = json.at("has_rows");
  info_.is_first_column_unnamed = json.at("is_first_column_unnamed");
  info_.warnings = json.at("warnings");
  is_at_end_ = !info_.has_rows;
}

std::optional<std::string> TableFile::next_serialised() {
  if (is_at_end_) return {};
  return receive();
}

std::unique_ptr<SourcePiece> TableFile::next() {
  if (is_at_end_) return nullptr;
  std::unique_ptr<SourcePiece> piece = serialised_piece(receive());
  piece->is_last = is_at_end_;
  return piece;
}

std::string TableFile::receive() {
  MessageHead head;
  read(std::as_writable_bytes(std::span(&head, 1)));
  if (head.mark != kMessageMark)
    fail("{} cannot be read: the Python package holdall is of another release than this program", info_.name);
  std::string bytes(head.bytes, '\0');
  read(std::as_writable_bytes(std::span(bytes)));
  is_at_end_ = head.kind == TableMessage::last_block;
  return bytes;
}

void TableFile::read(std::span<std::byte> bytes) {
  const bool is_whole = child_.output().read(bytes) == bytes.size();
  FileStamp(file_.descriptor()).check_is(stamp_, info_.name);
  if (is_whole) return;
  child_.wait();
  std::string errors = child_.errors();
  errors.erase(errors.find_last_not_of('\n') + 1);
  const std::string last_line = printable(errors.substr(errors.rfind('\n') + 1));
  if (last_line.starts_with("ModuleNotFoundError"))
    fail("{} is a Parquet or Arrow file, which needs the Python packages holdall and pyarrow: {}", info_.name,
         last_line);
  fail("{} cannot be read: {}", info_.name, last_line.empty() ? "its reader was killed" : last_line);
}

bool starts_table_file(std::string_view start) {
  using namespace std::string_view_literals;
  return start.starts_with("PAR1\x15") || start.starts_with("ARROW1\0"sv);
}

std::optional<std::filesystem::path> table_file_path(const Input& input) {
  std::error_code ignored;
  const std::filesystem::path path =
      input.path == kStandardInput ? std::filesystem::canonical("/dev/stdin", ignored) : input.path;
  if (input.source || !std::filesystem::is_regular_file(path, ignored)) return {};
  std::string start(8, '\0');
  start.resize(File::open(path).read(std::as_writable_bytes(std::span(start))));
  return starts_table_file(start) ? std::optional(path) : std::nullopt;
}

TableFiles::TableFiles(std::span<const TableRange> ranges, const std::string& first_name) {
  std::string list;
  for (const auto& [path, begin, end] : ranges) {
    list += fmt::format("{} {} {}", begin, end, path.native()) + '\0';
    stamps_.emplace_back(File::open(path).descriptor());
  }
  const File input = File::temporary({});
  input.write_at(0, std::as_bytes(std::span(list)));
  try {
    child_ = std::make_unique<ChildProcess>(
        std::vector<std::string>{python_for_tables(), "-c", kReaderProgram}, input);
  } catch (const IoError& error) {
    fail("{} is a Parquet or Arrow file, which needs Python with the packages holdall and pyarrow: {}",
         first_name, error.what());
  }
}

std::unique_ptr<TableFile> TableFiles::open_next(const std::filesystem::path& path, const std::string& name) {
  return std::make_unique<TableFile>(*child_, path, name, stamps_.at(opened_++));
}

void send_table(Source& table, std::int64_t first_row) {
  const SourceInfo& info = table.info();
  const nlohmann::json columns = {{"columns", info.columns},
                                  {"has_rows", info.has_rows},
                                  {"is_first_column_unnamed", info.is_first_column_unnamed},
                                  {"warnings", info.warnings}};
  send_message(TableMessage::columns, columns.dump());
  std::string unused;
  while (const std::unique_ptr<SourcePiece> piece = table.next()) {
    ColumnBlock block = piece->decode({}, unused);
    for (std::int64_t& row : block.lines) row += first_row;
    send_message(piece->is_last ? TableMessage::last_block : TableMessage::block, serialise(block));
  }
}

void set_python_for_tables(const std::filesystem::path& python) {
  const std::scoped_lock lock(chosen_python().mutex);
  chosen_python().path = python;
}

}  // namespace holdall::detail
