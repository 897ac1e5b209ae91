#include "holdall/io/log_file.h"

#include <map>
#include <mutex>
#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/rank.h"
#include "holdall/io/atomic.h"
#include "holdall/io/quiet_signals.h"

namespace holdall::detail {

namespace fs = std::filesystem;

bool is_output(const fs::path& path, OutputKind kind) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::array<char, 80> start{};
  const std::size_t size = File::open(path).read(std::as_writable_bytes(std::span(start)));
  return std::string_view(start.data(), size).find(name_of(kind)) != std::string_view::npos;
}

void check_output(const fs::path& path, OutputKind kind) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return;
  if (fs::is_regular_file(path, ignored) && fs::file_size(path, ignored) != 0 && !is_output(path, kind))
    fail("{} is no {} file, and would be lost; move it, or choose another name", display(path),
         name_of(kind));
  const AtomicFile trial(path);
}

fs::path prepare_output(const fs::path& path, OutputKind kind) {
  if (path.empty()) fail("the output path is empty");
  constexpr std::string_view kRank = "{rank}";
  std::string text = path;
  for (std::size_t at = text.find(kRank); at != std::string::npos; at = text.find(kRank))
    text.replace(at, kRank.size(), std::to_string(rank_from_environment().rank));
  check_output(text, kind);
  return fs::absolute(text);
}

/// Shared by this process's writers of one file.
struct LogFile::Claim {
  std::mutex mutex;
  const LogFile* writer = nullptr;
};

LogFile::LogFile(const fs::path& path, std::string footer)
    : file_(File::open_to_write(path)),
      canonical_path_(file_.is_regular() ? fs::canonical(path) : fs::path()),
      footer_(std::move(footer)) {}

void LogFile::start() {
  if (!file_.try_lock())
    fail<Error>("another process is writing {}; put {{rank}} in the path to give each its own", file_.name());
  static std::mutex claims_mutex;
  static auto& claims = *new std::map<fs::path, std::weak_ptr<Claim>>;
  const std::scoped_lock claims_lock(claims_mutex);
  std::erase_if(claims, [](const auto& entry) { return entry.second.expired(); });
  claim_ = claims[canonical_path_].lock();
  if (!claim_) claims[canonical_path_] = claim_ = std::make_shared<Claim>();
  const std::scoped_lock lock(claim_->mutex);
  claim_->writer = this;
  file_.truncate(0);
}

void LogFile::append(std::string_view piece) {
  const QuietSignals quiet;
  if (canonical_path_.empty()) return file_.write(piece);
  if (!claim_) start();
  const std::scoped_lock lock(claim_->mutex);
  if (claim_->writer != this) fail<Error>("a later monitor has taken over {}", file_.name());
  const auto put = [&](std::uint64_t at, std::string_view text) {
    file_.write_at(at, std::as_bytes(std::span(text)));
  };
  try {
    put(size_, piece);
    put(size_ + piece.size(), footer_);
  } catch (const IoError&) {
    file_.truncate(size_ == 0 ? 0 : size_ + footer_.size());
    if (size_ != 0) put(size_, footer_);
    throw;
  }
  size_ += piece.size();
}

}  // namespace holdall::detail
