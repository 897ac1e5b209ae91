#include "holdall/io/atomic.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "holdall/base/fail.h"
#include "holdall/io/checksum.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

void check(const std::error_code& error, const fs::path& target) {
  if (error) throw IoError("cannot write " + display(target), error.value());
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

// Follows links, so that a link keeps pointing at the new output.
fs::path resolve(const fs::path& target) {
  if (target.empty()) fail("the output path is empty");
  if (is_stream(target)) return target;
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(target), error);
  check(error, target);
  if (!resolved.has_filename()) resolved = resolved.parent_path();
  fs::create_directories(resolved.parent_path(), error);
  check(error, target);
  return resolved;
}

fs::path staging_beside(const fs::path& target) {
  static std::atomic<int> counter{0};
  return target.parent_path() / fmt::format("{}{}-{}-{}", kStagingPrefix,
                                            text_checksum(target.filename().native()), getpid(), counter++);
}

File create_staging(const fs::path& staging, const fs::path& target) {
  std::error_code ignored;
  if (fs::is_directory(target, ignored)) throw IoError("cannot write " + display(target), EISDIR);
  try {
    return File::create(staging.empty() ? target : staging);
  } catch (const IoError& error) {
    throw IoError("cannot write " + display(target), error.error_number());
  }
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& target)
    : target_(resolve(target)),
      staging_(is_stream(target_) ? fs::path() : staging_beside(target_)),
      file_(create_staging(staging_, target_)) {}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  if (!staging_.empty()) fs::remove(staging_, ignored);
}

void AtomicFile::commit(Durability durability) {
  if (staging_.empty()) return;
  if (durability == Durability::synced) file_.sync();
  std::error_code error;
  fs::rename(staging_, target_, error);
  check(error, target_);
  if (durability == Durability::synced) File::open(target_.parent_path()).sync();
}

void write_atomically(const fs::path& target, std::string_view text) {
  AtomicFile output(target);
  output.file().write(text);
  output.commit();
}

}  // namespace holdall::detail
