#include "holdall/sharding/servers/table_saves.h"

#include <sstream>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/io/atomic.h"
#include "holdall/sharding/servers/protocol.h"

namespace holdall::detail {
namespace {

constexpr std::string_view kSaveFormat = "holdall-tables";
constexpr int kSaveVersion = 1;

}  // namespace

TableSaves::TableSaves(const std::filesystem::path& server_folder, const std::string& tables,
                       const std::string& save)
    : folder_(server_folder / tables), save_(save) {
  if (server_folder.empty()) fail("this parameter server was given no folder for saves");
  check_plain_name(save, "a save's name");
}

std::filesystem::path TableSaves::files(const std::string& generation) const {
  check_plain_name(generation, "a save's generation");
  return folder_ / (save_ + '.' + generation);
}

std::optional<TableSaves::Index> TableSaves::read_index() const {
  const std::filesystem::path path = folder_ / (save_ + ".index");
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) return {};
  std::istringstream text(read_text(path, std::size_t{64} << 20));
  std::string format;
  int version = 0;
  Index index;
  text >> format >> version;
  if (format == kSaveFormat && version > kSaveVersion)
    fail("{} has format version {}, and this release reads up to {}; upgrade Holdall", display(path), version,
         kSaveVersion);
  text >> index.generation >> index.step >> std::ws;
  if (format != kSaveFormat || !std::getline(text, index.shapes, '\0') || index.step < 0)
    fail("{} is damaged, or is no save of tables; delete it to use that name again", display(path));
  return index;
}

std::string TableSaves::current_generation() const {
  const std::optional<Index> index = read_index();
  return index ? index->generation : "";
}

std::string TableSaves::commit(const Index& index) const {
  std::string before = current_generation();
  write_atomically(folder_ / (save_ + ".index"), fmt::format("{} {}\n{} {}\n{}", kSaveFormat, kSaveVersion,
                                                             index.generation, index.step, index.shapes));
  return before == index.generation ? "" : before;
}

}  // namespace holdall::detail
