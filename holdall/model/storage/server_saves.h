// Internal: the checkpoints that a run on parameter servers wrote in progress version 1. Resuming one moves
// it to the checkpoint store. docs/checkpoints.md has the format.
#pragma once

#include <filesystem>

#include "holdall/model/storage/model_parts.h"
#include "holdall/model/storage/sealed_json.h"

namespace holdall::detail {

inline constexpr std::string_view kProgressFile = "progress.json";
inline constexpr SealedFormat kProgressFormat{"holdall-progress", 1};

/// Gives a model the weights and the state that it had after that epoch.
void read_server_save(const std::filesystem::path& checkpoints, int epoch, const ModelParts& model);

void remove_server_saves(const std::filesystem::path& checkpoints);

}  // namespace holdall::detail
