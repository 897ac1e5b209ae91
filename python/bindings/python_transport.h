// A back end that is written in Python.
#pragma once

#include "holdall/distributed/transport.h"
#include "python/bindings/bindings.h"

namespace holdall::python {

/// `factory(rank, world_size, timeout, init_method)` gives a `holdall.distributed.Transport`.
distributed::BackendFactory python_backend(const nb::callable& factory);
/// The same for the transport on a torch.distributed group, which also has collectives.
distributed::BackendFactory torch_backend(const nb::callable& factory);

}  // namespace holdall::python
