// Results, on standard output.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "holdall/model/metrics.h"
#include "holdall/model/storage/report_json.h"

namespace holdall::cli {

using detail::Json;

/// Throws IoError if the output cannot be written, as on a full disk.
void print(std::string_view text);
void print_json(const Json& json);

/// Whether a spreadsheet would run it. Its cell then gets a ' in front.
bool looks_like_formula(std::string_view text);
std::string csv_cell(std::string text);

/// Prints rows in aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// Such as "AUC 0.7512, log loss 0.4920".
std::string format_metrics(const Metrics& metrics);
/// The number of rows or users beside the metrics, in a line for each label.
std::vector<std::vector<std::string>> metrics_table(const Metrics& metrics);

}  // namespace holdall::cli
