// Internal: the config fields that `Optimizer` shares with the trainer's settings.
#pragma once

#include "holdall/config/fields.h"

namespace holdall::detail {

template <class Settings>
void describe_hyperparameters(config::Fields& fields, Settings& settings) {
  fields.add("learning_rate", settings.learning_rate, "Step size for embedding rows").at_least(0);
  fields.add("eps", settings.eps, "Added to the divisor in Adagrad, Adam and LAMB").above(0);
  fields.add("beta1", settings.beta1, "Decay of the mean gradient in Adam and LAMB").at_least(0).below(1);
  fields.add("beta2", settings.beta2, "Decay of the mean squared gradient in Adam and LAMB")
      .at_least(0)
      .below(1);
  fields.add("momentum", settings.momentum, "Momentum of LARS").at_least(0).below(1);
  fields.add("eta", settings.eta, "Trust factor of LARS").above(0);
  fields.add("weight_decay", settings.weight_decay, "Decay of a row in each step that uses it").at_least(0);
  fields.add("weight_decay_mode", settings.weight_decay_mode, "Unset means l2 for LARS, otherwise decoupled");
  fields.add("max_gradient", settings.max_gradient, "Limit on each element of the gradient; 0 is off")
      .at_least(0);
  fields.add("max_norm", settings.max_norm, "Limit on the length of an updated row; 0 is off").at_least(0);
}

}  // namespace holdall::detail
