#include "holdall/data/source/inputs.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/base/unicode.h"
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

// Spark and Hadoop leave markers, checksums and empty parts beside the data.
Paths files_in(const fs::path& folder) {
  Paths files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name.starts_with('_')) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink(ignored) && entry->is_directory(ignored)) {
      fail("{} links to a folder; give that one as a path of its own", display(entry->path()));
    } else if (!entry->is_directory(ignored) && entry->file_size(ignored) != 0) {
      files.push_back(entry->path());
    }
  }
  if (error) throw IoError("cannot list " + display(folder), error.value());
  if (files.empty()) fail("the folder {} holds no data files", display(folder));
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

// As Hive, Spark and PyArrow write it in a folder's name.
std::string partition_value(std::string_view text) {
  if (text == "__HIVE_DEFAULT_PARTITION__") return "";
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view digits = text.substr(i + 1, text[i] == '%' ? 2 : 0);
    unsigned char byte = 0;
    const bool is_escape =
        digits.size() == 2 && std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    plain += is_escape ? static_cast<char>(byte) : text[i];
    i += is_escape ? 2 : 0;
  }
  return plain;
}

using FileIdentity = std::pair<dev_t, ino_t>;

std::optional<FileIdentity> identity_of(const Input& input) {
  struct stat status{};
  if (input.source || stat(input.path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return FileIdentity(status.st_dev, status.st_ino);
}

}  // namespace

std::string Input::name() const { return source ? source->info().name : display(path); }

std::vector<std::pair<std::string, std::string>> Input::partition() const {
  std::vector<std::pair<std::string, std::string>> columns;
  for (const fs::path& folder : path.lexically_normal().parent_path()) {
    const std::string_view text = folder.native();
    const std::size_t equals = text.find('=');
    if (equals == 0 || equals == std::string_view::npos) continue;
    const std::string key = partition_value(text.substr(0, equals));
    std::erase_if(columns, [&](const auto& outer) { return outer.first == key; });
    columns.emplace_back(key, trim(partition_value(text.substr(equals + 1))));
    if (!is_utf8(key + columns.back().second))
      fail("the name of the folder {} is not UTF-8 text", display(folder));
  }
  return columns;
}

Inputs inputs_of(std::span<const fs::path> paths) {
  Inputs inputs;
  for (const fs::path& path : paths) inputs.push_back({path});
  return inputs;
}

Inputs expand(const Inputs& inputs) {
  Inputs files;
  for (const Input& input : inputs) {
    if (input.source) {
      files.push_back(input);
      continue;
    }
    const fs::path& path = input.path;
    std::error_code ignored;
    const bool is_pattern =
        path.native().find_first_of("*?[") != std::string::npos && !fs::exists(path, ignored);
    for (const fs::path& match : is_pattern ? matches_of(path) : Paths{path}) {
      const bool is_folder = match != kStandardInput && fs::is_directory(match, ignored);
      for (const fs::path& file : is_folder ? files_in(match) : Paths{match})
        files.push_back({file, nullptr, is_folder, input.shared});
    }
  }
  return files;
}

std::optional<std::string> drop_repeats(Inputs& inputs) {
  std::set<FileIdentity> identities;
  std::vector<std::string> names;
  std::erase_if(inputs, [&](const Input& input) {
    const std::optional<FileIdentity> identity = identity_of(input);
    const bool is_repeat = identity && !identities.insert(*identity).second;
    if (is_repeat) names.push_back(input.name());
    return is_repeat;
  });
  if (names.empty()) return {};
  return fmt::format("a file that is given more than once is trained on once: {}", quote_some(names));
}

std::vector<std::string> leave_out(Inputs& training, const Inputs& held_out, std::string_view role) {
  std::set<FileIdentity> identities;
  for (const Input& input : held_out) {
    if (const auto identity = identity_of(input)) identities.insert(*identity);
  }
  if (identities.empty()) return {};
  Inputs kept;
  std::vector<std::string> names;
  for (const Input& input : training) {
    const std::optional<FileIdentity> identity = identity_of(input);
    identity&& identities.contains(*identity) ? names.push_back(input.name()) : kept.push_back(input);
  }
  if (kept.empty())
    return {fmt::format(
        "the {} data holds all of the training files, so its scores say nothing about new rows", role)};
  training = std::move(kept);
  for (std::string& name : names)
    name = fmt::format("{} is among the {} files, so it is not trained on", name, role);
  return names;
}

FileStamp::FileStamp(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode))
    size_and_time_ = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void FileStamp::check_is(const FileStamp& before, const std::string& name) const {
  if (size_and_time_ != before.size_and_time_) fail_changed(name);
}

void FileStamp::fail_changed(const std::string& name) {
  fail("{} changed while it was read; wait until it is written, or read a copy", name);
}

}  // namespace holdall::detail
