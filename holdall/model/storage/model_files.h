// Internal: writing the files of a model into an empty folder. They are on the disk when these return.
#pragma once

#include <filesystem>
#include <vector>

#include "holdall/model/storage/model_parts.h"
#include "holdall/model/storage/stored_model.h"

namespace holdall::detail {

/// A collective of the model's ranks.
void write_model_files(const ModelParts& model, const std::filesystem::path& folder);

struct ExportedTables {
  /// These two are by table.
  std::vector<RowFormat> formats;
  std::vector<StreamedTensor> tensors;
  bool keeps_ids = true;
};

/// For one process. The model gives all but its tables.
void write_export_files(const ModelParts& model, const std::filesystem::path& folder,
                        ExportedTables exported);

/// All of `source`, but with the settings and the record of another run.
void write_copied_files(const StoredModel& source, const ModelParts& run,
                        const std::filesystem::path& folder);

/// About what `write_model_files` takes, over all ranks.
std::uint64_t stored_bytes(const ModelParts& model);

}  // namespace holdall::detail
