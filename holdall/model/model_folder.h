// Internal: a model on disk. docs/model-format.md describes the files. With several ranks these are
// collectives.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/model/model.h"
#include "holdall/model/model_state.h"

namespace holdall::detail {

/// Describing a model needs no weights, and those of a sharded one may not fit in one process.
enum class Weights : std::uint8_t { load, verify_if_whole, skip };

void check_can_write_model(const std::filesystem::path& folder, const distributed::ProcessGroup& group);
/// False also for what is no model.
bool is_saved_in_shards(const std::filesystem::path& folder);
void write_model(ModelState& model, const std::filesystem::path& folder);
std::shared_ptr<ModelState> read_model(const std::filesystem::path& folder, LoadOptions options,
                                       Weights weights = Weights::load);

}  // namespace holdall::detail
