// Internal: a model on disk. docs/model-format.md describes the files.
#pragma once

#include <filesystem>
#include <memory>

#include "holdall/model/model_state.h"

namespace holdall::detail {

/// It describes one model, so it goes when that is replaced.
inline constexpr std::string_view kReportFile = "report.html";

/// Whether a model's folder needs this name.
bool is_model_file(std::string_view name);

void check_can_write_model(const std::filesystem::path& folder);
void write_model(ModelState& model, const std::filesystem::path& folder);
std::shared_ptr<ModelState> read_model(const std::filesystem::path& folder);

}  // namespace holdall::detail
