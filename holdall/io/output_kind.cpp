#include "holdall/io/output_kind.h"

#include <string>

#include <unistd.h>
#include "holdall/base/fail.h"
#include "holdall/base/rank.h"
#include "holdall/io/atomic.h"
#include "holdall/io/file.h"

namespace holdall::detail {

namespace fs = std::filesystem;

bool is_marked(const fs::path& path, std::string_view mark) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::array<char, 80> start{};
  const std::size_t size = File::open(path).read(std::as_writable_bytes(std::span(start)));
  return std::string_view(start.data(), size).find(mark) != std::string_view::npos;
}

bool is_output(const fs::path& path, OutputKind kind) { return is_marked(path, name_of(kind)); }

void check_output(const fs::path& path, OutputKind kind) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return;
  if (fs::is_regular_file(path, ignored) && fs::file_size(path, ignored) != 0 && !is_output(path, kind))
    fail("{} is no {} file, and would be lost; move it, or choose another name", display(path),
         name_of(kind));
  if (fs::is_directory(path, ignored)) throw IoError("cannot write " + display(path), EISDIR);
  fs::path folder = fs::weakly_canonical(fs::absolute(path), ignored).parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  if (access((folder / ".").c_str(), W_OK) != 0) throw IoError("cannot write " + display(path), errno);
}

fs::path path_of_rank(const fs::path& path) {
  constexpr std::string_view kRank = "{rank}";
  std::string text = path;
  for (std::size_t at = text.find(kRank); at != std::string::npos; at = text.find(kRank))
    text.replace(at, kRank.size(), std::to_string(rank_from_environment().rank));
  return text;
}

fs::path prepare_output(const fs::path& path, OutputKind kind) {
  if (path.empty()) fail("the output path is empty");
  const fs::path text = path_of_rank(path);
  check_output(text, kind);
  if (std::error_code ignored; !fs::is_other(text, ignored)) const AtomicFile trial(text);
  return fs::absolute(text);
}

}  // namespace holdall::detail
