#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "holdall/base/enum_names.h"

namespace holdall {

namespace config {
class Fields;
}

enum class OptimizerKind : std::uint8_t {
  sgd,
  adagrad,
  rowwise_adagrad,
  adam,
  partial_rowwise_adam,
  lamb,
  partial_rowwise_lamb,
  lars
};

constexpr auto enum_names(OptimizerKind) {
  return std::to_array<std::string_view>({"sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam",
                                          "lamb", "partial_rowwise_lamb", "lars"});
}

enum class WeightDecayMode : std::uint8_t { l2, decoupled };

constexpr auto enum_names(WeightDecayMode) { return std::to_array<std::string_view>({"l2", "decoupled"}); }

/// The update that `backward` applies to each row of a batch; docs/operator.md has the formulas.
/// Changing a field that `kind` does not use is an error.
struct Optimizer {
  OptimizerKind kind = OptimizerKind::sgd;
  float learning_rate = 0.01F;
  float eps = 1e-8F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float momentum = 0.9F;
  float eta = 0.001F;
  float weight_decay = 0;
  /// Unset means L2 for LARS, and decoupled for the others.
  std::optional<WeightDecayMode> weight_decay_mode;
  /// Clamps each element of the output's gradient to this size. 0 is off.
  float max_gradient = 0;
  /// Scales an updated row down to this length. 0 is off.
  float max_norm = 0;
};

void describe(config::Fields& fields, Optimizer& optimizer);

/// Throws ValueError for a field that is out of range, or that is changed and would have no effect.
void validate(const Optimizer& optimizer);

}  // namespace holdall
