#include "holdall/model/storage/checkpoints.h"

#include <nlohmann/json.hpp>
#include <random>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/atomic.h"
#include "holdall/model/storage/model_saving.h"
#include "holdall/model/storage/folder_lock.h"
#include "holdall/model/storage/sealed_json.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {
namespace {

constexpr SealedFormat kRunFormat{"holdall-run", 1};

bool has_run_file(const std::filesystem::path& checkpoints, const distributed::ProcessGroup& group) {
  std::error_code ignored;
  return combined<bool>(group, std::filesystem::exists(checkpoints / kRunFile, ignored),
                        distributed::ReduceOp::max);
}

std::filesystem::path checked_folder(const std::filesystem::path& checkpoints, const std::string& name,
                                     const std::string& checksum) {
  if (!is_stored_model(name) || model_identity(checkpoints / name) != checksum)
    fail("{} belongs to another run than {}", display(checkpoints / name), display(checkpoints / kRunFile));
  return checkpoints / name;
}

}  // namespace

Checkpoints::Checkpoints(const std::filesystem::path& model_folder, ModelState& model, Snapshot& best,
                         const ExampleStore& train, const ExampleStore& valid)
    : folder_(model_folder / kCheckpoints), model_(model), best_(best), train_(train), valid_(valid) {}

std::optional<Schema> Checkpoints::schema_in(const std::filesystem::path& model_folder,
                                             const distributed::ProcessGroup& group) {
  const std::filesystem::path folder = model_folder / kCheckpoints;
  if (!has_run_file(folder, group)) return {};
  Schema schema;
  on_all_or_none(group, "read_checkpoint_schema()", [&] {
    naming_damage(folder / kRunFile, [&] {
      const Json current = read_sealed(folder / kRunFile, kRunFormat).at("current");
      schema = stored_schema(checked_folder(folder, current.at("folder"), current.at("checksum")));
    });
  });
  return schema;
}

const RunIdentity& Checkpoints::identity() {
  return identity_ ? *identity_ : identity_.emplace(model_, train_, valid_);
}

// The name is new, as a run that starts anew keeps an earlier one's checkpoint until it has its own.
Checkpoints::Stored Checkpoints::store(std::string_view kind, std::int64_t number) {
  const std::string own = fmt::format("{}-{}.{:08x}", kind, number, std::random_device()());
  const std::string name = gather_texts(model_.group, "name_checkpoint()", own).front();
  write_model(model_, folder_ / name);
  Stored stored{name};
  on_all_or_none(model_.group, "find_checkpoint()",
                 [&] { stored.checksum = model_identity(folder_ / name); });
  return stored;
}

TrainReport Checkpoints::restore(const Stored& stored) {
  TrainReport report;
  on_all_or_none(model_.group, "read_checkpoint()", [&] {
    report = fill_model(model_, checked_folder(folder_, stored.folder, stored.checksum));
  });
  return report;
}

bool Checkpoints::resume(RunProgress& progress) {
  if (!has_run_file(folder_, model_.group)) return false;
  const RunIdentity& own = identity();
  Stored current;
  on_all_or_none(model_.group, "open_checkpoint()", [&] {
    naming_damage(folder_ / kRunFile, [&] {
      const Json json = read_sealed(folder_ / kRunFile, kRunFormat);
      own.check(json, folder_);
      const Json& epoch = json.at("epoch");
      progress = {json.at("prior"),
                  json.at("last_real_gain"),
                  {epoch.at("rows"), epoch.at("weight"), epoch.at("loss")},
                  epoch.at("seconds")};
      const auto stored = [&](const char* key) {
        return Stored{json.at(key).at("folder"), json.at(key).at("checksum")};
      };
      current = stored("current");
      if (json.contains("best")) stored_best_ = stored("best");
    });
  });
  if (stored_best_) {
    restore(*stored_best_);
    best_.take();
  }
  take_over_report(model_.report, restore(current));
  stored_best_epoch_ = model_.report.best_epoch;
  if (model_.group.rank() == 0) remove_all_but(current);
  return true;
}

void Checkpoints::save(const RunProgress& progress) {
  identity();
  const Stored current = store("step", model_.report.profile.time.steps);
  if (best_.is_taken() && (!stored_best_ || stored_best_epoch_ != model_.report.best_epoch)) {
    // The tables are in memory only once, so the best epoch takes their place while it is written.
    best_.restore_all();
    stored_best_ = store("best", model_.report.best_epoch);
    stored_best_epoch_ = model_.report.best_epoch;
    restore(current);
  }
  on_all_or_none(model_.group, "commit_checkpoint()", [&] {
    if (model_.group.rank() == 0) commit(progress, current);
  });
}

void Checkpoints::commit(const RunProgress& progress, const Stored& current) {
  const StepResult& done = progress.of_epoch;
  Json json = {{"prior", progress.prior},
               {"last_real_gain", progress.last_real_gain},
               {"epoch",
                {{"rows", done.rows},
                 {"weight", done.weight},
                 {"loss", done.loss},
                 {"seconds", progress.epoch_seconds}}},
               {"current", {{"folder", current.folder}, {"checksum", current.checksum}}}};
  if (stored_best_) json["best"] = {{"folder", stored_best_->folder}, {"checksum", stored_best_->checksum}};
  identity().write(json);
  write_atomically(folder_ / kRunFile, sealed_text(json, kRunFormat));
  remove_all_but(current);
}

void Checkpoints::remove_all_but(const Stored& current) const {
  remove_from_checkpoints(folder_, [&](const std::string& name) {
    return is_stored_model(name) && name != current.folder && (!stored_best_ || name != stored_best_->folder);
  });
}

}  // namespace holdall::detail
