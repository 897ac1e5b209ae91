// Internal: telling whether a run is the one that left a checkpoint.
#pragma once

#include <filesystem>
#include <string>

#include "holdall/model/model_state.h"
#include "holdall/model/storage/json.h"

namespace holdall::detail {

class RunIdentity {
 public:
  /// A collective, which reads all examples. The number of ranks makes no difference.
  RunIdentity(const ModelState& model, const ExampleStore& train, const ExampleStore& valid);

  /// Adds "settings", "rows" and "valid_rows".
  void write(Json& json) const;
  /// Throws ValueError that names what differs. Only `train.epochs` and `read.encoding` may.
  void check(const Json& saved, const std::filesystem::path& checkpoints) const;

 private:
  const Settings& settings_;
  std::string rows_;
  std::string valid_rows_;
};

}  // namespace holdall::detail
