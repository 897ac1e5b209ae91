#include "holdall/model/storage/model_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/io/file.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/folder_lock.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

bool is_part_of_model(std::string_view name) {
  if (std::ranges::count(
          std::array{kManifest, kConfigFile, kMetricsFile, kVocabularies, kIdFile, kAdmissionFile}, name) !=
      0)
    return true;
  const std::size_t dash = name.find('-');
  std::optional<int> rank;
  if (dash != std::string_view::npos) std::from_chars(&name[dash] + 1, name.end(), rank.emplace());
  return name == tensor_file(false, rank) || name == tensor_file(true, rank);
}

[[noreturn]] void fail_would_be_lost(const fs::path& folder, std::string_view name) {
  fail("{} holds {}, which is no part of a model and would be lost; move it, or choose another folder",
       display(folder), quote(name));
}

// A monitor's file, which is empty before its first report, or a folder of them.
bool is_from_monitors(const fs::directory_entry& entry) {
  std::error_code ignored;
  if (entry.is_symlink(ignored)) return false;
  if (entry.is_directory(ignored))
    return std::ranges::all_of(fs::directory_iterator(entry), is_from_monitors);
  using enum OutputKind;
  return entry.file_size(ignored) == 0 ||
         std::ranges::any_of(std::array{stats, metrics, trace, recording, params},
                             [&](OutputKind kind) { return is_output(entry.path(), kind); });
}

// False for a user's own folder of that name.
bool is_from_a_run(const fs::directory_entry& folder) {
  std::error_code ignored;
  if (!folder.is_directory(ignored) || folder.is_symlink(ignored)) return false;
  const auto has = [&](std::string_view name) { return fs::exists(folder.path() / name, ignored); };
  if (!has(kLockFile) && !has(kRunFile) && !has(kProgressFile)) return fs::is_empty(folder, ignored);
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!is_checkpoint_name(name) && name != ".DS_Store") fail_would_be_lost(folder, name);
  }
  return true;
}

bool is_mount_point(const fs::path& folder) {
  struct statx status{};
  return statx(AT_FDCWD, folder.c_str(), 0, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

}  // namespace

bool is_model_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path / kManifest, ignored) ||
         std::filesystem::exists(path / kVocabularies, ignored);
}

bool is_model_file(std::string_view name) { return name == kReportFile || is_part_of_model(name); }

// Links keep a file that is still being written.
void carry_over(const fs::path& source, const fs::path& folder) {
  const fs::path target = folder / source.filename();
  const auto deep = fs::copy_options::recursive | fs::copy_options::copy_symlinks;
  std::error_code error;
  fs::copy(source, target, deep | fs::copy_options::create_hard_links, error);
  if (error) fs::copy(source, target, deep | fs::copy_options::skip_existing, error);
  if (error) throw IoError("cannot keep " + display(source), error.value());
}

Paths files_to_keep(const fs::path& folder, Writer writer) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored)) return {};
  if (!fs::is_directory(folder, ignored)) fail("{} is a file; a model needs a folder", display(folder));
  if (fs::equivalent(folder, ".", ignored)) fail("a model cannot replace the current folder; name a new one");
  if (is_mount_point(folder))
    fail("{} is a mount point, which a model cannot replace; name a folder within it", display(folder));
  const std::string manifest =
      fs::is_regular_file(folder / kManifest, ignored) ? read_text(folder / kManifest, kMaxTextBytes) : "";
  const bool is_model = manifest.find(kModelFormat) != std::string::npos;
  if (writer == Writer::anyone) check_no_run_in(folder);
  Paths kept;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool is_taken = is_part_of_model(name);
    // A backup may have the name of a shard.
    const bool is_listed = !name.ends_with(".safetensors") || name == kVocabularies ||
                           name == tensor_file(false) || manifest.find('"' + name + '"') != std::string::npos;
    if (is_model && is_taken && is_listed && !entry.is_directory(ignored)) continue;
    if (name == kReportFile && is_output(entry.path(), OutputKind::report)) continue;
    if (name == kCheckpoints && is_from_a_run(entry)) continue;
    const bool may_stay = writer == Writer::run_under_way || is_from_monitors(entry);
    if (is_taken || name == kCheckpoints || !may_stay) fail_would_be_lost(folder, name);
    kept.push_back(entry.path());
  }
  return kept;
}

}  // namespace holdall::detail
