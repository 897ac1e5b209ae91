#include "python/bindings/bindings.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, module) {
  // Objects that live until the interpreter ends, as PyTorch keeps some, are no leak worth a report.
  nanobind::set_leak_warnings(false);
  holdall::python::bind_base(module);
  holdall::python::bind_config(module);
  holdall::python::bind_device(module);
  holdall::python::bind_embedding(module);
  holdall::python::bind_device_passes(module);
  holdall::python::bind_quantized(module);
  holdall::python::bind_monitoring(module);
  holdall::python::bind_distributed(module);
  holdall::python::bind_rpc(module);
  holdall::python::bind_sharding(module);
  holdall::python::bind_vocabularies(module);
  holdall::python::bind_data(module);
  holdall::python::bind_retrieval(module);
  holdall::python::bind_model(module);
  holdall::python::bind_recommender(module);
}
