#include "holdall/base/cgroup.h"

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "holdall/base/number_in.h"

namespace holdall::detail {
namespace {

namespace fs = std::filesystem;

using Limit = std::optional<std::int64_t>;

// Version 1 writes "no limit" as the largest multiple of the page size.
constexpr std::int64_t kUnlimitedFrom = std::int64_t{1} << 62;

bool lists_controller(const std::string& list, const std::string& controller) {
  return (',' + list + ',').find(',' + controller + ',') != std::string::npos;
}

// The list of mounts writes a space as \040.
fs::path unescaped_path(std::string text) {
  for (std::size_t i = 0; i + 3 < text.size(); ++i) {
    if (text[i] != '\\') continue;
    const int code = (text[i + 1] - '0') * 64 + (text[i + 2] - '0') * 8 + (text[i + 3] - '0');
    text.replace(i, 4, 1, static_cast<char>(code));
  }
  return text;
}

struct Membership {
  fs::path group;
  bool is_version_1 = false;
};

// A controller belongs to version 2 unless a hierarchy of version 1 has it.
Membership membership_of(const fs::path& root, const std::string& controller) {
  Membership membership;
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (lists_controller(controllers, controller)) return {group, true};
    if (controllers.empty()) membership.group = group;
  }
  return membership;
}

// The folders of the process's group and of the groups above it, as far as they are mounted.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  const auto [group, is_version_1] = membership_of(root, controller);
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // Such as "40 36 0:36 /top/group /mount/point rw shared:9 - cgroup cgroup rw,memory".
    if (line.find(is_version_1 ? " - cgroup " : " - cgroup2 ") == std::string::npos) continue;
    if (is_version_1 && !lists_controller(line.substr(line.rfind(' ') + 1), controller)) continue;
    std::string skipped;
    std::string top;
    std::string mount;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> mount;
    const fs::path way_down = group.lexically_relative(unescaped_path(top));
    if (way_down.empty() || *way_down.begin() == "..") continue;
    folders.push_back(root / unescaped_path(mount).relative_path());
    for (const fs::path& name : way_down) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  // A sandbox may tell nothing of its mounts, and still show its limits in the usual places.
  if (folders.empty()) return {root / "sys/fs/cgroup", root / "sys/fs/cgroup" / controller};
  return folders;
}

// Unset for "max", -1 and the other ways to say that there is no limit.
Limit next_limit(std::istream& file) {
  std::string word;
  file >> word;
  const Limit limit = number_in<std::int64_t>(word);
  return limit && *limit > 0 && *limit < kUnlimitedFrom ? limit : std::nullopt;
}

Limit limit_in(const fs::path& path) {
  std::ifstream file(path);
  return next_limit(file);
}

void tighten(Limit& limit, Limit other) {
  if (other && (!limit || *other < *limit)) limit = other;
}

}  // namespace

Limit cgroup_quota_cores(const fs::path& root) {
  Limit cores;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    std::ifstream both(folder / "cpu.max");
    const Limit quota = both.is_open() ? next_limit(both) : limit_in(folder / "cpu.cfs_quota_us");
    const Limit period = both.is_open() ? next_limit(both) : limit_in(folder / "cpu.cfs_period_us");
    if (quota && period) tighten(cores, (*quota + *period - 1) / *period);
  }
  return cores;
}

Limit cgroup_memory_limit(const fs::path& root) {
  Limit bytes;
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"})
      tighten(bytes, limit_in(folder / name));
    // Version 1 also tells of the groups above that are not mounted.
    std::ifstream statistics(folder / "memory.stat");
    for (std::string key; statistics >> key;) {
      if (key == "hierarchical_memory_limit") tighten(bytes, next_limit(statistics));
    }
  }
  return bytes;
}

}  // namespace holdall::detail
