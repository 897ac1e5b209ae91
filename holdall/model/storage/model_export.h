// Internal: what leaves a model for deployment: its rows in another format, or a table's ids and vectors.
#pragma once

#include "holdall/model/model.h"
#include "holdall/model/storage/model_parts.h"

namespace holdall::detail {

/// It converts a few rows at a time.
void export_model(const ModelParts& parts, const std::filesystem::path& folder, const ExportOptions& options);

TableVectors table_vectors(InferenceModel& model, std::string_view name);

}  // namespace holdall::detail
