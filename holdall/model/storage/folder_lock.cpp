#include "holdall/model/storage/folder_lock.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "holdall/base/fail.h"
#include "holdall/io/atomic.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_in_use(const fs::path& model_folder) {
  fail("another run is training into {}; wait for it, or choose another folder", display(model_folder));
}

bool holds_checkpoint(const fs::path& checkpoints) {
  std::error_code ignored;
  return fs::exists(checkpoints / kRunFile, ignored) || fs::exists(checkpoints / kProgressFile, ignored);
}

}  // namespace

RunLock::RunLock(const fs::path& model_folder) : checkpoints_(model_folder / kCheckpoints) {
  files_to_keep(model_folder, starting_writer(model_folder));
  std::error_code error;
  has_made_model_folder_ = !fs::exists(model_folder, error);
  fs::create_directories(checkpoints_, error);
  if (error) throw IoError("cannot write " + display(model_folder), error.value());
  file_ = File::open_to_write(checkpoints_ / kLockFile);
  if (!file_->try_lock_alone() || !is_in_place()) fail_in_use(model_folder);
  AtomicDirectory::remove_leftovers(model_folder);
  const bool has_checkpoint = holds_checkpoint(checkpoints_);
  remove_from_checkpoints(checkpoints_, [&](const std::string& name) {
    return (!has_checkpoint && is_stored_model(name)) || name.starts_with(kStagingPrefix);
  });
}

RunLock::~RunLock() {
  if (!is_in_place() || holds_checkpoint(checkpoints_)) return;
  std::error_code ignored;
  remove_from_checkpoints(checkpoints_, [](const std::string&) { return true; });
  fs::remove(checkpoints_ / kLockFile, ignored);
  fs::remove(checkpoints_, ignored);
  if (has_made_model_folder_) fs::remove(checkpoints_.parent_path(), ignored);
}

// A run that ends takes its lock file away.
bool RunLock::is_in_place() const {
  struct stat own{};
  struct stat named{};
  return file_ && fstat(file_->descriptor(), &own) == 0 &&
         stat((checkpoints_ / kLockFile).c_str(), &named) == 0 && own.st_ino == named.st_ino;
}

Writer starting_writer(const fs::path& model_folder) {
  std::error_code ignored;
  return fs::exists(model_folder / kCheckpoints / kLockFile, ignored) ||
                 holds_checkpoint(model_folder / kCheckpoints)
             ? Writer::run_under_way
             : Writer::new_run;
}

void remove_from_checkpoints(const fs::path& checkpoints,
                             const std::function<bool(const std::string&)>& is_unwanted) {
  std::error_code ignored;
  for (fs::directory_iterator entry(checkpoints, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (is_checkpoint_name(name) && name != kLockFile && is_unwanted(name))
      fs::remove_all(entry->path(), ignored);
  }
}

bool is_stored_model(std::string_view name) {
  return (name.starts_with("step-") || name.starts_with("best-")) && name.size() > 14 &&
         name[name.size() - 9] == '.' &&
         name.find_first_not_of("0123456789abcdef.", 5) == std::string_view::npos;
}

bool is_checkpoint_name(std::string_view name) {
  constexpr auto kNames =
      std::to_array<std::string_view>({kLockFile, kRunFile, kProgressFile, "sparse", "dense"});
  return is_stored_model(name) || std::ranges::count(kNames, name) != 0 || name.starts_with(kStagingPrefix);
}

void check_no_run_in(const fs::path& model_folder) {
  const fs::path checkpoints = model_folder / kCheckpoints;
  std::error_code ignored;
  if (fs::exists(checkpoints / kLockFile, ignored) &&
      !File::open_to_write(checkpoints / kLockFile).try_lock_alone())
    fail_in_use(model_folder);
  if (holds_checkpoint(checkpoints))
    fail("{} holds an interrupted run, which would be lost; resume it, or delete {}", display(model_folder),
         display(checkpoints));
}

}  // namespace holdall::detail
