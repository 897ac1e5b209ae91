#include "holdall/data/arrow/table_files.h"

#include <csignal>
#include <map>
#include <mutex>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/child_process.h"

namespace holdall::detail {
namespace {

struct TableRegistry {
  std::mutex mutex;
  std::map<std::filesystem::path, std::unique_ptr<ByteStream>> mounted;
  std::filesystem::path python;
};

TableRegistry& table_registry() {
  static TableRegistry registry;
  return registry;
}

std::string python_for_tables() {
  const std::scoped_lock lock(table_registry().mutex);
  if (!table_registry().python.empty()) return table_registry().python;
  // Set by the script that pip installs as the command.
  if (const char* own = std::getenv("_HOLDALL_PYTHON")) return own;
  std::error_code ignored;
  const auto beside = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "python3";
  return std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

class TableFile final : public ByteStream {
 public:
  explicit TableFile(const std::filesystem::path& path)
      : ByteStream(display(path)), child_({python_for_tables(), "-c", kProgram, path.string()}) {}

  std::size_t append_to(std::string& text, std::size_t count) override {
    const std::size_t start = text.size();
    text.resize(start + count);
    text.resize(start + child_.output().read(std::as_writable_bytes(std::span(text).subspan(start))));
    if (text.size() < start + count) check_end();
    return text.size() - start;
  }

  bool is_table() const override { return true; }

 private:
  // Modules in the current folder must not be imported.
  static constexpr const char* kProgram =
      "import sys; sys.path = [p for p in sys.path if p]; from holdall._frames import main; main()";

  void check_end() {
    const bool has_succeeded = child_.wait();
    std::string errors = child_.errors();
    errors.erase(errors.find_last_not_of('\n') + 1);
    const std::string last_line = printable(errors.substr(errors.rfind('\n') + 1));
    if (has_succeeded && !errors.empty()) log(LogLevel::warning, printable(errors));
    if (has_succeeded) return;
    if (last_line.starts_with("ModuleNotFoundError"))
      fail("{} is a Parquet or Arrow file, which needs the Python packages holdall and pyarrow: {}", name(),
           last_line);
    fail("{} cannot be read: {}", name(), last_line.empty() ? "its reader was killed" : last_line);
  }

  ChildProcess child_;
};

}  // namespace

MountedTable::MountedTable(std::unique_ptr<ByteStream> stream) {
  const std::scoped_lock lock(table_registry().mutex);
  auto& mounted = table_registry().mounted;
  path_ = stream->name();
  for (int number = 2; mounted.contains(path_); ++number)
    path_ = fmt::format("{} ({})", stream->name(), number);
  mounted[path_] = std::move(stream);
}

MountedTable::~MountedTable() {
  std::unique_lock lock(table_registry().mutex);
  const auto node = table_registry().mounted.extract(path_);
  // Releasing a stream may take an interpreter's lock.
  lock.unlock();
}

bool MountedTable::is_mounted(const std::filesystem::path& path) {
  const std::scoped_lock lock(table_registry().mutex);
  return table_registry().mounted.contains(path);
}

std::unique_ptr<ByteStream> MountedTable::take(const std::filesystem::path& path) {
  const std::scoped_lock lock(table_registry().mutex);
  const auto found = table_registry().mounted.find(path);
  return found == table_registry().mounted.end() ? nullptr : std::move(found->second);
}

std::unique_ptr<ByteStream> open_table_file(const std::filesystem::path& path) {
  try {
    return std::make_unique<TableFile>(path);
  } catch (const IoError& error) {
    fail("{} is a Parquet or Arrow file, which needs Python with the packages holdall and pyarrow: {}",
         display(path), error.what());
  }
}

void set_python_for_tables(const std::filesystem::path& python) {
  const std::scoped_lock lock(table_registry().mutex);
  table_registry().python = python;
}

}  // namespace holdall::detail
