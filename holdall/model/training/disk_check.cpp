#include "holdall/model/training/disk_check.h"

#include "holdall/base/fail.h"
#include "holdall/base/log.h"
#include "holdall/base/text.h"
#include "holdall/io/free_space.h"
#include "holdall/model/storage/model_files.h"

namespace holdall::detail {
namespace {

std::uint64_t snapshot_bytes(const InferenceModel& model) {
  return model.tables.memory_bytes() + 3 * sizeof(float) * model.parameters.size();
}

}  // namespace

void check_room_for_best(const ModelParts& model) {
  const File trial = File::temporary(model.inference.temp_dir);
  const std::optional<FreeSpace> space = free_space(trial);
  const std::uint64_t needed = snapshot_bytes(model.inference);
  if (space && space->bytes < needed) {
    throw IoError(
        fmt::format("cannot keep the best epoch, which takes {}, in {} with {} free (data.temp_dir names "
                    "another folder)",
                    format_bytes(needed), trial.name(), format_bytes(space->bytes)),
        ENOSPC);
  }
}

bool check_room_in(const std::filesystem::path& folder, const ModelParts& model,
                   const CheckpointOptions& options, std::uint64_t held_bytes) {
  const std::optional<FreeSpace> space = free_space(File::open(folder));
  if (!space) return true;
  const auto shortage = [&](std::string_view what, std::uint64_t bytes) {
    return fmt::format("{} has {} of room, and {} about {}", display(folder), format_bytes(space->bytes),
                       what, format_bytes(bytes));
  };
  const std::uint64_t one = stored_bytes(model);
  if (space->bytes < one) throw IoError(shortage("the model takes", one), ENOSPC);
  if (options.every == 0) return true;

  // A checkpoint is one or two models, and stays until the next is whole.
  std::uint64_t most = (options.keeps_best ? 4 : 2) * one;
  const std::optional<FreeSpace> temporary = free_space(File::temporary(model.inference.temp_dir));
  if (options.keeps_best && temporary && temporary->device == space->device)
    most += snapshot_bytes(model.inference);
  if (space->bytes + held_bytes >= most) return true;
  if (options.every) throw IoError(shortage("train.checkpoint_every needs", most - held_bytes), ENOSPC);
  log(LogLevel::warning, shortage("regular checkpoints need", most - held_bytes) +
                             ", so the run makes one only if it is asked to end");
  return false;
}

}  // namespace holdall::detail
