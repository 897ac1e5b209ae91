// Arrays that cross between Python and C++ without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "python/bindings/bindings.h"

namespace holdall::python {

template <class... Traits>
using Dense = nb::ndarray<nb::c_contig, nb::device::cpu, Traits...>;
using Readable = Dense<nb::ro>;
using Writable = Dense<>;

/// It has DLPack and the buffer protocol, so NumPy and PyTorch can both adopt it.
template <class... Traits>
using Result = nb::ndarray<nb::array_api, nb::device::cpu, Traits...>;

/// Empty for None.
template <class Array>
std::span<typename Array::Scalar> span_of(const Array& array) {
  return {array.data(), array.size()};
}

inline std::span<std::byte> bytes_of(const Writable& array) {
  return {static_cast<std::byte*>(array.data()), array.nbytes()};
}

/// Hands a vector over to Python.
template <class T>
Result<T> adopt(std::vector<T> values) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  // Some consumers refuse a null pointer, even with no values.
  owned->reserve(1);
  return {owned->data(), {owned->size()}, owner};
}

}  // namespace holdall::python
