// Internal: reading a model's folder. docs/model-format.md describes the files. With several ranks these are
// collectives.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/model/model.h"
#include "holdall/model/model_state.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {

/// Describing a model needs no weights, and those of a sharded one may not fit in one process. Tables that
/// are mapped can be exported, and only those of an exported model can be looked up.
enum class Weights : std::uint8_t { load, verify_if_whole, map, skip };

/// Also for a model that cannot be read.
bool may_be_trainable_model(const std::filesystem::path& folder);
bool is_saved_in_shards(const std::filesystem::path& folder);
/// Not a collective. Gives a model the weights and the state of one with the same shapes, and returns its
/// report.
TrainReport fill_model(ModelState& model, const std::filesystem::path& folder);

/// What a run that starts from an earlier model needs before it makes its own.
struct BaseModel {
  std::filesystem::path folder;
  std::string identity;
  Settings settings;
  Encoder encoder{{}};
  OutputScale output;
  /// By table.
  std::vector<std::int64_t> rows;
  bool has_optimizer_state = false;
  /// That of its best epoch.
  std::optional<float> prior;
  SideFiles side_files;
};

/// These two are no collectives.
BaseModel read_base_model(const std::filesystem::path& folder);
void fill_from_base(ModelState& model, const BaseModel& base);

Schema stored_schema(const std::filesystem::path& folder);
/// Changes with any part of a model. Throws for what is no model.
std::string model_identity(const std::filesystem::path& folder);
std::shared_ptr<ModelState> read_model(const std::filesystem::path& folder, LoadOptions options,
                                       Weights weights = Weights::load);

}  // namespace holdall::detail
