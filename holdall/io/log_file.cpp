#include "holdall/io/log_file.h"

#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/rank.h"
#include "holdall/io/atomic.h"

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

LogFile::LogFile(const fs::path& path, std::string footer)
    : file_(File::create(path)), is_regular_(file_.is_regular()), footer_(std::move(footer)) {}

void LogFile::append(std::string_view piece) {
  if (!is_regular_) return file_.write(piece);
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
