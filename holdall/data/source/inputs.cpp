#include "holdall/data/source/inputs.h"

#include <glob.h>

#include <algorithm>
#include <cstring>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/data/arrow/table_files.h"
#include "holdall/io/file.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

// So that day_2 comes before day_10.
void sort_by_number(Paths& paths) {
  std::ranges::sort(paths, [](const fs::path& first, const fs::path& second) {
    return strverscmp(first.c_str(), second.c_str()) < 0;
  });
}

bool holds_nothing(const fs::directory_entry& entry) {
  // Nothing, once compressed, takes a few bytes and a name.
  constexpr std::uintmax_t kLargestEmpty = 200;
  std::error_code ignored;
  std::string text;
  return entry.file_size(ignored) <= kLargestEmpty && ByteStream::open(entry.path())->append_to(text, 1) == 0;
}

// Spark and Hadoop leave markers, checksums and empty parts beside the data.
Paths files_in(const fs::path& folder) {
  Paths files;
  std::string partition;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name.starts_with('_')) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink(ignored) && entry->is_directory(ignored)) {
      fail("{} links to a folder; give that one as a path of its own", display(entry->path()));
    } else if (!entry->is_directory(ignored) && !holds_nothing(*entry)) {
      files.push_back(entry->path());
    } else if (entry->is_directory(ignored) && name.find('=') != std::string::npos && partition.empty()) {
      partition = name;
    }
  }
  if (error) throw IoError("cannot list " + display(folder), error.value());
  if (files.empty()) fail("the folder {} holds no data files", display(folder));
  if (!partition.empty())
    log(LogLevel::warning,
        fmt::format("{}: a folder's name such as {} is not read as a column; only what the files hold is",
                    display(folder), quote(partition)));
  sort_by_number(files);
  return files;
}

Paths matches_of(const fs::path& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> freed(&found, globfree);
  if (glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) != 0)
    throw IoError("no file matches " + display(pattern), ENOENT);
  Paths matches(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  sort_by_number(matches);
  return matches;
}

}  // namespace

Paths expand_paths(std::span<const fs::path> paths) {
  Paths files;
  for (const fs::path& path : paths) {
    std::error_code ignored;
    const bool is_pattern = path.native().find_first_of("*?[") != std::string::npos &&
                            !fs::exists(path, ignored) && !MountedTable::is_mounted(path);
    for (const fs::path& match : is_pattern ? matches_of(path) : Paths{path}) {
      const bool is_folder = match != kStandardInput && fs::is_directory(match, ignored);
      std::ranges::move(is_folder ? files_in(match) : Paths{match}, std::back_inserter(files));
    }
  }
  return files;
}

}  // namespace holdall::detail
