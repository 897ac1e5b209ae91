// The extension module `holdall._core`. It is internal: the package's Python code converts arguments, and
// holds the public names and their documentation.
#pragma once

#include <nanobind/nanobind.h>

#include "holdall/config/value.h"

namespace holdall::python {

namespace nb = nanobind;

void bind_base(nb::module_& module);
void bind_config(nb::module_& module);
void bind_device(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_device_passes(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_monitoring(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_rpc(nb::module_& module);
void bind_sharding(nb::module_& module);
void bind_vocabularies(nb::module_& module);
void bind_data(nb::module_& module);
void bind_retrieval(nb::module_& module);
void bind_model(nb::module_& module);
void bind_recommender(nb::module_& module);

/// Invalid bytes become escapes.
nb::str to_text(std::string_view text);
/// Raises for anything but a str that has no lone surrogate.
std::string to_utf8(nb::handle text);

config::Values to_values(const nb::dict& values);
nb::dict to_dict(const config::Values& values);

}  // namespace holdall::python
