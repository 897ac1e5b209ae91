// Internal: the parts of the report, as markup.
#pragma once

#include <string>

#include "holdall/model/model_state.h"
#include "holdall/report/chart.h"

namespace holdall::detail {

/// The scores beside a baseline, and for each label the columns' importance and the calibration.
std::string quality_section(const ModelState& model);
/// The scores by epoch.
std::string learning_section(const ModelState& model);
/// Throughput and time.
std::string engine_section(const ModelState& model);
/// Each table's memory, skew and unused rows.
std::string table_section(const ModelState& model);

/// With several labels, it names the one that a card is about.
std::string title_for(std::string_view title, const Schema& schema, std::size_t label);
Series curve_series(const TrainReport& report, const char* name, double CurvePoint::* value);
/// Of the tables and their optimizer state, in training.
std::size_t training_bytes(const ModelState& model, std::size_t table);

}  // namespace holdall::detail
