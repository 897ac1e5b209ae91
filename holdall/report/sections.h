// Internal: the parts of the report, as markup.
#pragma once

#include <string>

#include "holdall/model/model_state.h"

namespace holdall::detail {

/// The headline figures, then loss, AUC, calibration, throughput and time.
std::string run_sections(const ModelState& model);

/// Each table's memory, skew and unused rows.
std::string table_section(const ModelState& model);

/// Of the tables and their optimizer state, in training.
std::size_t training_bytes(const ModelState& model, std::size_t table);

}  // namespace holdall::detail
