#include "holdall/model/storage/folder_commit.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/data/vocabulary/auxiliary_files.h"
#include "holdall/io/file.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/manifest.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/sharding/shard_arrays.h"

namespace holdall::detail {

namespace fs = std::filesystem;

namespace {

bool is_name_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// It takes a manifest of any version, and one that fails its own checksum.
FileChecksums files_listed_in(const fs::path& manifest) {
  FileChecksums files;
  try {
    const Json listed = parse_json(read_text(manifest, kMaxTextBytes)).at("files");
    for (const auto& item : listed.items()) {
      if (is_model_file(item.key())) files[item.key()] = item.value();
    }
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): files that are not known to be
                                      // Holdall's stay
  }
  return files;
}

bool has_checksum(const fs::path& path, const std::string& expected) {
  std::error_code ignored;
  try {
    return fs::is_regular_file(fs::symlink_status(path, ignored)) && checksum_of_file(path) == expected;
  } catch (const Error&) {
    return false;
  }
}

// Holdall's are the manifest in place, and the files that it lists as long as nobody has changed them.
class OwnFiles {
 public:
  explicit OwnFiles(const fs::path& folder) {
    for (const fs::path& path : {folder / spare_name(kManifest), folder / kManifest}) {
      if (is_own(kManifest, path)) listed.merge(files_listed_in(path));
    }
  }

  bool is_own(std::string_view name, const fs::path& path) const {
    std::error_code ignored;
    if (name == kManifest) return !fs::is_symlink(path, ignored) && is_marked(path, kModelFormat);
    const auto found = listed.find(name);
    return found != listed.end() && has_checksum(path, found->second);
  }

  FileChecksums listed;
};

[[noreturn]] void fail_both_taken(const fs::path& folder, std::string_view name) {
  fail("{} holds {} and {}, which are not Holdall's, and a model needs one of those names; move one",
       display(folder), name, spare_name(name));
}

// False if the name is taken.
bool move_to_free_name(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (is_name_taken(to)) return false;
  // Network file systems lack that flag.
  if (std::rename(from.c_str(), to.c_str()) != 0) throw IoError("cannot write " + display(to), errno);
  return true;
}

void move_into_place(const fs::path& folder, std::string_view name, const OwnFiles& own) {
  const auto [incoming, spare, usual] = places_of(folder, name);
  if (!is_name_taken(incoming)) return;
  const auto take = [&, &from = incoming](const fs::path& place) {
    if (!own.is_own(name, place)) return move_to_free_name(from, place);
    if (std::rename(from.c_str(), place.c_str()) != 0) throw IoError("cannot write " + display(place), errno);
    return true;
  };
  // Readers try the spare name first, so nothing old may stay there.
  if (own.is_own(name, spare)) unlink(spare.c_str());
  if (take(usual)) return;
  if (!take(spare)) fail_both_taken(folder, name);
  log(LogLevel::warning, fmt::format("{} is not as Holdall wrote it, so it stays, and the model's own is {}",
                                     display(usual), spare_name(name)));
}

}  // namespace

// Each step can be repeated after a crash, as the old manifest is the last thing to go.
void finish_commit(const fs::path& folder) {
  const fs::path incoming = folder / kIncomingFolder;
  if (is_name_taken(incoming / kManifest)) {
    File::open(folder).sync();
    const OwnFiles own(folder);
    const FileChecksums fresh = files_listed_in(incoming / kManifest);
    if (is_output(folder / kReportFile, OutputKind::report)) unlink((folder / kReportFile).c_str());
    for (const auto& [name, checksum] : fresh) move_into_place(folder, name, own);
    for (const auto& [name, checksum] : own.listed) {
      for (const fs::path& path : {folder / spare_name(name), folder / name}) {
        if (!fresh.contains(name) && own.is_own(name, path)) unlink(path.c_str());
      }
    }
    File::open(folder).sync();
    move_into_place(folder, kManifest, own);
    File::open(folder).sync();
  }
  std::error_code ignored;
  fs::remove_all(incoming, ignored);
}

IncomingModel::IncomingModel(const fs::path& folder) : path_(folder / kIncomingFolder) {
  finish_commit(folder);
  std::error_code error;
  fs::create_directory(path_, error);
  if (error) throw IoError("cannot write " + display(folder), error.value());
}

IncomingModel::~IncomingModel() {
  std::error_code ignored;
  if (!is_name_taken(path_ / kManifest)) fs::remove_all(path_, ignored);
}

void check_names_are_free(const fs::path& folder) {
  const OwnFiles own(folder);
  for (const std::string& name : usual_names()) {
    const auto is_lost = [&](const fs::path& path) { return is_name_taken(path) && !own.is_own(name, path); };
    // Files of a commit that is half done are not listed yet.
    if (is_lost(folder / name) && is_lost(folder / spare_name(name)) &&
        !is_name_taken(folder / kIncomingFolder / kManifest))
      fail_both_taken(folder, name);
  }
}

}  // namespace holdall::detail
