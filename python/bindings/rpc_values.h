// Python's objects and exceptions as RPC's, and back. All of it needs the GIL.
#pragma once

#include <exception>

#include "holdall/rpc/agent.h"
#include "holdall/rpc/remote_failure.h"
#include "holdall/rpc/value.h"
#include "python/bindings/gil.h"

namespace holdall::python {

/// Conversions stop at these, so that a list that holds itself is refused at once.
void set_conversion_limits(const rpc::Limits& limits);

/// Unlike `hold`, it lets go at once, by taking the GIL. So no lock may be held where it is dropped.
HeldObject hold_eagerly(nb::handle object);

void to_arguments(nb::handle args, nb::handle kwargs, rpc::List& list, rpc::Dict& dict);
rpc::Value to_data(nb::handle object);
/// Any object, which is converted only if it has to travel.
rpc::Value to_kept(nb::handle object);
nb::object from_value(const rpc::Value& value);

/// An object in RPC's format, for the collectives of objects.
nb::bytes encode_data(nb::handle object);
nb::object decode_data(const nb::bytes& data);

/// It keeps only text. The object's frames may hold the future, in a cycle that Python could not see.
std::exception_ptr to_fault(nb::handle exception);
void translate_fault(const std::exception_ptr& thrown, void*);

/// Runs `body` with the GIL, and turns what Python raises into a fault.
void run_python(const std::function<void()>& body);

}  // namespace holdall::python
