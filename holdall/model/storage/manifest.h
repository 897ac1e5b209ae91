// Internal: what a model consists of, as its model.json says. docs/model-format.md has the format.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "holdall/data/schema.h"
#include "holdall/embedding/optimizer.h"
#include "holdall/embedding/row_format.h"
#include "holdall/model/inference/model_constants.h"
#include "holdall/model/objective/objective.h"
#include "holdall/model/storage/json.h"
#include "holdall/sharding/plan.h"

namespace holdall::detail {

/// With its settings, this identifies a run.
struct RunInputs {
  /// Checksums of the cells. The second is empty without validation files.
  std::string rows;
  std::string valid_rows;
  /// The identity of the starting model, or empty.
  std::string began_from;

  bool operator==(const RunInputs&) const = default;
};

/// The finished run that left a model.
struct RunRecord {
  RunInputs inputs;
  /// The `rows` of the runs that led to the starting model, the oldest first.
  std::vector<std::string> earlier_rows;
  /// Otherwise the model is a copy of the starting one.
  bool was_accepted = true;
};

/// By a file's usual name. They tie the files to one manifest, so that those of two models cannot be mixed.
using FileChecksums = std::map<std::string, std::string, std::less<>>;

struct Manifest {
  struct OptimizerSteps {
    OptimizerKind kind = OptimizerKind::sgd;
    std::int64_t step = 0;
    std::int64_t dense_step = 0;
  };

  bool is_export() const { return !row_formats.empty(); }
  bool is_sharded() const { return !placements.empty(); }

  Schema schema;
  ModelConstants constants;
  std::optional<OptimizerSteps> optimizer;
  /// How many ranks or servers have files of shards.
  int ranks = 1;
  /// These two are by the tables' names.
  std::map<std::string, Placement> placements;
  std::map<std::string, RowFormat> row_formats;
  std::optional<RunRecord> run;
  FileChecksums files;
};

Json to_json(const RunInputs& inputs);
RunInputs run_inputs_from_json(const Json& json);

Json to_json(const Manifest& manifest);
Manifest manifest_from_json(const Json& json);

}  // namespace holdall::detail
