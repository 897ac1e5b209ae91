// Internal: finding a disk that is too small before the training, and not after it.
#pragma once

#include <filesystem>

#include "holdall/model/storage/model_parts.h"
#include "holdall/model/training/checkpointer.h"

namespace holdall::detail {

/// Throws IoError if the temporary folder has no room for this process's copies of the best epoch and the
/// average.
void check_temporary_room(const ModelParts& model, const CheckpointOptions& options);

/// Throws IoError if the folder has no room for the model, or for checkpoints that the user asked for.
/// Returns whether there is room for regular checkpoints, and warns if not. `held_bytes` are those of the
/// checkpoint that the run goes on from.
bool check_room_in(const std::filesystem::path& folder, const ModelParts& model,
                   const CheckpointOptions& options, std::uint64_t held_bytes);

}  // namespace holdall::detail
