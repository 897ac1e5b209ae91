#include "holdall/model/storage/folder_lock.h"

#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

#include "holdall/base/fail.h"
#include "holdall/base/sleep.h"

namespace holdall::detail {

namespace fs = std::filesystem;

namespace {

// It has one byte while a run holds it, and none while a saver does.
constexpr std::string_view kLockFile = ".holdall-lock";
constexpr std::chrono::minutes kLongestLockWait{30};

}  // namespace

FolderLock::FolderLock(const fs::path& folder, LockHolder holder) : folder_(folder) {
  if (folder.empty()) fail("the output path is empty");
  const auto deadline = std::chrono::steady_clock::now() + kLongestLockWait;
  try {
    while (!try_lock()) {
      if (std::chrono::steady_clock::now() > deadline)
        fail<TimeoutError>("another process has been saving a model in {} for {} minutes", display(folder),
                           kLongestLockWait.count());
      pause_for(std::chrono::milliseconds(20));
    }
    const std::uint64_t size = holder == LockHolder::run ? 1 : 0;
    if (file_ && file_->size() != size) file_->truncate(size);
  } catch (const IoError& error) {
    remove_made_folders();
    throw IoError("cannot write " + display(folder), error.error_number());
  }
}

FolderLock::~FolderLock() {
  if (removes_file_) unlink((folder_ / kLockFile).c_str());
  remove_made_folders();
}

void FolderLock::make_folders() {
  std::error_code error;
  if (fs::exists(folder_, error) && !fs::is_directory(folder_, error))
    fail("{} is a file; a model needs a folder", display(folder_));
  // A link may point at a folder that is yet to be made.
  const fs::path target =
      fs::is_symlink(folder_, error) ? folder_.parent_path() / fs::read_symlink(folder_) : folder_;
  for (fs::path path = target; path.has_relative_path() && !fs::exists(path, error);
       path = path.parent_path())
    made_.push_back(path);
  fs::create_directories(target, error);
  if (error) throw IoError("cannot make " + display(folder_), error.value());
}

bool FolderLock::try_lock() {
  make_folders();
  const fs::path path = folder_ / kLockFile;
  std::error_code ignored;
  removes_file_ = !fs::exists(path, ignored);
  try {
    file_ = File::open_to_write(path);
  } catch (const IoError& error) {
    // Another holder has just removed the folder that it made.
    if (error.error_number() == ENOENT && !fs::exists(folder_, ignored)) return false;
    throw;
  }
  if (!file_->try_lock_alone()) {
    if (file_->size() == 0) return false;
    fail("another run is training into {}; wait for it, or choose another folder", display(folder_));
  }
  // A holder that ends takes its file away.
  struct stat own{};
  struct stat named{};
  return fstat(file_->descriptor(), &own) == 0 && stat(path.c_str(), &named) == 0 &&
         own.st_ino == named.st_ino;
}

void FolderLock::remove_made_folders() const {
  for (const fs::path& path : made_) rmdir(path.c_str());
}

bool FolderLock::is_there(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kLockFile, ignored);
}

void FolderLock::check_is_seen(const fs::path& folder) {
  if (!is_there(folder))
    fail("this rank does not see what another writes in {}; the ranks need a folder that they all share",
         display(folder));
}

}  // namespace holdall::detail
