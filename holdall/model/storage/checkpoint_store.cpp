#include "holdall/model/storage/checkpoint_store.h"

#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/io/atomic.h"
#include "holdall/io/output_kind.h"
#include "holdall/model/storage/model_folder.h"
#include "holdall/model/storage/report_json.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/server_saves.h"

namespace holdall::detail {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kCheckpoints = "checkpoints";
constexpr std::string_view kRunFile = "run.json";
constexpr SealedFormat kRunFormat{"holdall-run", 2};
constexpr std::string_view kSetAside = "set-aside-";

bool is_step_folder(std::string_view name) {
  return (name.starts_with("step-") || name.starts_with("best-") || name.starts_with("mean-")) &&
         name.size() > 14 && name[name.size() - 9] == '.' &&
         name.find_first_not_of("0123456789abcdef.", 5) == std::string_view::npos;
}

// A file that someone has put there stays, and so does the folder then.
void remove_step_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_symlink(folder, ignored)) return;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (is_model_file(name) || name.starts_with(kStagingPrefix)) unlink(entry->path().c_str());
  }
  rmdir(folder.c_str());
}

Json step_to_json(const StoredStep& step) { return {{"folder", step.folder}, {"checksum", step.identity}}; }

StoredStep step_from_json(const Json& json) { return {json.at("folder"), json.at("checksum")}; }

Json checkpoint_to_json(const Checkpoint& checkpoint) {
  const auto& [prior, last_real_gain, done, seconds] = checkpoint.progress;
  Json json = {
      {"prior", prior},
      {"last_real_gain", last_real_gain},
      {"epoch", {{"rows", done.rows}, {"weight", done.weight}, {"loss", done.loss}, {"seconds", seconds}}},
      {"current", step_to_json(checkpoint.current)},
      {"settings", checkpoint.settings},
      {"rows", checkpoint.examples.train},
      {"valid_rows", checkpoint.examples.valid},
      {"inputs", to_json(checkpoint.inputs.value_or(RunInputs()))},
      {"began_in_version_1", checkpoint.began_in_version_1}};
  if (checkpoint.best) json["best"] = step_to_json(*checkpoint.best);
  if (checkpoint.average) json["average"] = step_to_json(*checkpoint.average);
  return json;
}

Checkpoint read_checkpoint(const fs::path& path) {
  const bool is_of_servers = path.filename() == kProgressFile;
  Checkpoint checkpoint;
  naming_damage(path, [&] {
    const Json json = read_sealed(path, is_of_servers ? kProgressFormat : kRunFormat);
    checkpoint = {.settings = json.at("settings"),
                  .examples = {json.at("rows"), json.at("valid_rows")},
                  .began_in_version_1 = json.value("began_in_version_1", true),
                  .progress = {json.at("prior"), json.at("last_real_gain")}};
    if (is_of_servers) {
      checkpoint.report_of_server_saves = report_from_json(json.at("report"));
      return;
    }
    if (json.contains("inputs")) checkpoint.inputs = run_inputs_from_json(json["inputs"]);
    const Json& epoch = json.at("epoch");
    checkpoint.progress.of_epoch = {epoch.at("rows"), epoch.at("weight"), epoch.at("loss")};
    checkpoint.progress.epoch_seconds = epoch.at("seconds");
    checkpoint.current = step_from_json(json.at("current"));
    if (json.contains("best")) checkpoint.best = step_from_json(json["best"]);
    if (json.contains("average")) checkpoint.average = step_from_json(json["average"]);
  });
  return checkpoint;
}

void add_folders(const Checkpoint& checkpoint, std::set<std::string>& folders) {
  folders.insert(checkpoint.current.folder);
  if (checkpoint.best) folders.insert(checkpoint.best->folder);
  if (checkpoint.average) folders.insert(checkpoint.average->folder);
}

}  // namespace

CheckpointStore::CheckpointStore(const fs::path& model_folder)
    : folder_(model_folder / spare_name(kCheckpoints)) {
  std::error_code ignored;
  const fs::path usual = model_folder / kCheckpoints;
  const bool is_usual_free =
      fs::is_directory(usual, ignored) || !fs::exists(fs::symlink_status(usual, ignored));
  if (is_usual_free && !fs::is_directory(folder_, ignored)) folder_ = usual;
}

std::set<std::string> CheckpointStore::names() const {
  std::set<std::string> all;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder_, ignored), end; entry != end; entry.increment(ignored))
    all.insert(entry->path().filename());
  return all;
}

fs::path CheckpointStore::index() const {
  for (fs::path path : {folder_ / spare_name(kRunFile), folder_ / kRunFile}) {
    if (is_marked(path, kRunFormat.name)) return path;
  }
  if (is_marked(folder_ / kProgressFile, kProgressFormat.name)) return folder_ / kProgressFile;
  // Beside a whole model that nothing else accounts for, a file of that name is a damaged one, and no user's.
  const std::set<std::string> all = names();
  if (!all.contains(std::string(kRunFile))) return {};
  const std::set<std::string> set_aside = folders_set_aside();
  const bool has_model = std::ranges::any_of(all, [&](const std::string& name) {
    return is_step_folder(name) && !set_aside.contains(name) &&
           is_marked(folder_ / name / kManifest, kModelFormat);
  });
  return has_model ? folder_ / kRunFile : fs::path();
}

std::set<std::string> CheckpointStore::folders_set_aside() const {
  std::set<std::string> folders;
  for (const std::string& name : names()) {
    if (!name.starts_with(kSetAside) || !is_marked(folder_ / name, kRunFormat.name)) continue;
    const Checkpoint checkpoint = read_checkpoint(folder_ / name);
    std::error_code ignored;
    if (fs::exists(folder_ / checkpoint.current.folder, ignored)) add_folders(checkpoint, folders);
  }
  return folders;
}

std::optional<Checkpoint> CheckpointStore::read() const {
  const fs::path path = index();
  return path.empty() ? std::nullopt : std::optional(read_checkpoint(path));
}

StoredModel CheckpointStore::open(const StoredStep& step) const {
  if (is_step_folder(step.folder)) {
    if (StoredModel model(folder_ / step.folder); model.identity() == step.identity) return model;
  }
  fail("{} belongs to another run than {}", display(folder_ / step.folder), display(index()));
}

std::uint64_t CheckpointStore::bytes_of(const Checkpoint& checkpoint) const {
  if (checkpoint.report_of_server_saves) return 0;
  const bool has_two = checkpoint.best && checkpoint.best->folder != checkpoint.current.folder;
  return (has_two ? 2 : 1) * open(checkpoint.current).bytes() +
         (checkpoint.average ? open(*checkpoint.average).bytes() : 0);
}

std::string CheckpointStore::add_folder(std::string_view kind, std::int64_t number) const {
  // The name is new, as a checkpoint that is set aside may be of the same step.
  std::string name = fmt::format("{}-{}.{:08x}", kind, number, std::random_device()());
  std::error_code error;
  fs::create_directories(folder_ / name, error);
  if (error) throw IoError("cannot write " + display(folder_), error.value());
  for (const fs::path& path : {folder_, folder_.parent_path()}) File::open(path).sync();
  return name;
}

void CheckpointStore::commit(const Checkpoint& checkpoint) const {
  const auto is_usable = [](const fs::path& path) {
    std::error_code ignored;
    return is_marked(path, kRunFormat.name) || !fs::exists(fs::symlink_status(path, ignored));
  };
  const fs::path spare = folder_ / spare_name(kRunFile);
  const bool needs_spare = is_marked(spare, kRunFormat.name) || !is_usable(folder_ / kRunFile);
  if (needs_spare && !is_usable(spare))
    fail("{} holds {} and {}, which are not Holdall's, and a checkpoint needs one of those names; move one",
         display(folder_), kRunFile, spare_name(kRunFile));
  write_atomically(needs_spare ? spare : folder_ / kRunFile,
                   sealed_text(checkpoint_to_json(checkpoint), kRunFormat));
  remove_leftovers();
}

void CheckpointStore::set_aside() const {
  const std::set<std::string> taken = names();
  std::string name;
  for (int number = 1; name.empty() || taken.contains(name); ++number)
    name = fmt::format("{}{}.json", kSetAside, number);
  if (const fs::path path = index();
      !path.empty() && std::rename(path.c_str(), (folder_ / name).c_str()) != 0)
    throw IoError("cannot write " + display(folder_), errno);
  File::open(folder_).sync();
}

void CheckpointStore::remove_checkpoint() const {
  const fs::path path = index();
  if (path.empty()) return;
  std::set<std::string> folders;
  add_folders(read_checkpoint(path), folders);
  unlink(path.c_str());
  for (const std::string& name : folders) {
    if (is_step_folder(name)) remove_step_folder(folder_ / name);
  }
  remove_leftovers();
  rmdir(folder_.c_str());
}

void CheckpointStore::remove_leftovers() const {
  std::set<std::string> needed = folders_set_aside();
  const std::optional<Checkpoint> checkpoint = read();
  if (checkpoint) add_folders(*checkpoint, needed);
  std::error_code ignored;
  if (checkpoint && checkpoint->began_in_version_1 && checkpoint->inputs) {
    remove_server_saves(folder_);
    // Version 1 had its lock here.
    if (fs::file_size(folder_ / "lock", ignored) == 0) fs::remove(folder_ / "lock", ignored);
  }
  bool has_removed = false;
  for (const std::string& name : names()) {
    const fs::path path = folder_ / name;
    if (is_step_folder(name) && !needed.contains(name)) {
      remove_step_folder(path);
    } else if (name.starts_with(kStagingPrefix) ||
               (name.starts_with(kSetAside) && is_marked(path, kRunFormat.name) &&
                !needed.contains(read_checkpoint(path).current.folder))) {
      fs::remove_all(path, ignored);
    } else {
      continue;
    }
    has_removed = true;
  }
  if (has_removed) rmdir(folder_.c_str());
}

}  // namespace holdall::detail
