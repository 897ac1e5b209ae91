#include "holdall/embedding/optimizer.h"

#include "holdall/base/fail.h"
#include "holdall/embedding/optimizer_fields.h"

namespace holdall {

void describe(config::Fields& fields, Optimizer& optimizer) {
  fields.add("kind", optimizer.kind, "How embedding rows are updated");
  detail::describe_hyperparameters(fields, optimizer);
}

void validate(const Optimizer& optimizer) {
  config::validate(optimizer);
  using enum OptimizerKind;
  const OptimizerKind kind = optimizer.kind;
  const bool has_moments = kind != sgd && kind != adagrad && kind != rowwise_adagrad && kind != lars;
  const auto refuse_unused = [&](const char* name, float Optimizer::* field, bool used) {
    if (!used && optimizer.*field != Optimizer{}.*field) {
      detail::fail("{} is set, but the {} optimizer does not use it", name, name_of(kind));
    }
  };
  refuse_unused("eps", &Optimizer::eps, kind != sgd && kind != lars);
  refuse_unused("beta1", &Optimizer::beta1, has_moments);
  refuse_unused("beta2", &Optimizer::beta2, has_moments);
  refuse_unused("momentum", &Optimizer::momentum, kind == lars);
  refuse_unused("eta", &Optimizer::eta, kind == lars);
}

}  // namespace holdall
