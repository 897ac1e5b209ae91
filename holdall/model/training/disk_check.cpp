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

std::uint64_t temporary_bytes(InferenceModel& model, const CheckpointOptions& options) {
  std::uint64_t bytes = options.keeps_best ? snapshot_bytes(model) : 0;
  if (options.average == nullptr) return bytes;
  const TableChunks chunks = model.tables.chunks();
  for (std::size_t shard = 0; shard < chunks.shards().size(); ++shard)
    bytes += chunks.shards()[shard].rows * chunks.row_bytes(shard, TableArray::weights);
  return bytes + model.parameters.span().size_bytes();
}

}  // namespace

void check_temporary_room(const ModelParts& model, const CheckpointOptions& options) {
  if (!options.keeps_best && options.average == nullptr) return;
  const File trial = File::temporary(model.inference.temp_dir);
  const std::optional<FreeSpace> space = free_space(trial);
  const std::uint64_t needed = temporary_bytes(model.inference, options);
  if (space && space->bytes < needed) {
    throw IoError(fmt::format("cannot keep the {}, which takes {}, in {} with {} free (data.temp_dir names "
                              "another folder)",
                              options.keeps_best ? "best epoch" : "average of the weights",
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

  // A checkpoint is up to three models, and stays until the next is whole.
  std::uint64_t most = 2 * one * (1 + (options.keeps_best ? 1 : 0) + (options.average != nullptr ? 1 : 0));
  const std::optional<FreeSpace> temporary = free_space(File::temporary(model.inference.temp_dir));
  if (temporary && temporary->device == space->device) most += temporary_bytes(model.inference, options);
  if (space->bytes + held_bytes >= most) return true;
  if (options.every) throw IoError(shortage("train.checkpoint_every needs", most - held_bytes), ENOSPC);
  log(LogLevel::warning, shortage("regular checkpoints need", most - held_bytes) +
                             ", so the run makes one only if it is asked to end");
  return false;
}

}  // namespace holdall::detail
