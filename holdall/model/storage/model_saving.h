// Internal: writing a model's folder, whole or not at all. With several ranks these are collectives.
#pragma once

#include <filesystem>

#include "holdall/model/model_state.h"
#include "holdall/model/storage/model_folder.h"

namespace holdall::detail {

void check_can_write_model(const std::filesystem::path& folder, const distributed::ProcessGroup& group,
                           Writer writer = Writer::anyone);
void write_model(ModelState& model, const std::filesystem::path& folder, Writer writer = Writer::anyone);
/// For one process whose tables lie on parameter servers, which have saved them in `shards`.
void write_model_from_shards(ModelState& model, const std::filesystem::path& folder,
                             const std::filesystem::path& shards, int servers);

struct ExportedTables {
  /// These two are by table.
  std::vector<RowFormat> formats;
  std::vector<StreamedTensor> tensors;
  bool keeps_ids = true;
};

/// For one process. The model gives all but its tables.
void write_export(ModelState& model, const std::filesystem::path& folder, ExportedTables exported);

}  // namespace holdall::detail
