// Internal: from a model's folder to a model in memory.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/model/model.h"
#include "holdall/model/model_state.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

enum class Weights : std::uint8_t {
  /// An export's tables are mapped, and any other model's are read.
  load,
  /// All are read, so that no later write to the files can harm the model.
  copy,
  /// All are mapped. They can be exported, and only an export's can be looked up.
  map,
  /// Those of a sharded model may not fit in one process.
  verify_if_whole,
  skip
};

Settings stored_settings(const StoredModel& stored);

/// With several ranks it is a collective. `joins` come on top of those in `options`.
std::shared_ptr<ModelState> read_model(const std::filesystem::path& folder, LoadOptions options,
                                       Weights weights = Weights::load, std::vector<JoinInput> joins = {});

}  // namespace holdall::detail
