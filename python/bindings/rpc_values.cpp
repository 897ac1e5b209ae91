#include "python/bindings/rpc_values.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "holdall/rpc/encoding.h"
#include "holdall/rpc/thread_pool.h"
#include "python/bindings/data_types.h"

namespace holdall::python {
namespace {

rpc::Limits conversion_limits;
// Outside RPC, only nesting is limited.
constexpr rpc::Limits kDataLimits{.message_bytes = INT64_MAX, .items = INT32_MAX};

// From `holdall.rpc._convert`, which knows arrays, RRefs and exceptions.
nb::object rpc_helper(const char* name) {
  static nb::handle helpers;
  if (!helpers.is_valid()) helpers = nb::module_::import_("holdall.rpc._convert").release();
  return helpers.attr(name);
}

// Otherwise each call would make and destroy a thread state, and lose its thread-local values.
void keep_thread_state() {
  thread_local bool is_kept = false;
  const auto let_go = [] {
    if (Py_IsInitialized() != 0) with_gil([] { PyGILState_Release(PyGILState_LOCKED); });
  };
  if (is_kept || !detail::ThreadPool::at_thread_end(let_go)) return;
  is_kept = true;
  PyGILState_Ensure();
}

std::shared_ptr<const void> dropped_with_gil(std::shared_ptr<const void> owner) {
  const void* address = owner.get();
  return {address, [owner = std::move(owner)](const void*) mutable {
            if (Py_IsInitialized() != 0) with_gil([&] { owner.reset(); });
          }};
}

struct KeptObject final : rpc::Object {
  explicit KeptObject(nb::handle its) : object(hold_eagerly(its)) {}

  rpc::Value to_data() const override {
    rpc::Value data;
    run_python([&] { data = python::to_data(object.get()); });
    return data;
  }

  HeldObject object;
};

struct PythonFault final : Error, rpc::RemoteFailure {
  using Error::Error;
};

class DataConverter {
 public:
  explicit DataConverter(const rpc::Limits& limits = conversion_limits) : budget_(limits) {}

  rpc::List items(nb::handle sequence, int depth) {
    // A copy, as converting an item may run code that changes a list.
    const auto fixed = nb::steal<nb::tuple>(PySequence_Tuple(sequence.ptr()));
    if (!fixed.is_valid()) throw nb::python_error();
    budget_.spend(fixed.size(), depth);
    rpc::List list;
    list.reserve(fixed.size());
    for (const nb::handle item : fixed) list.push_back(convert(item, depth));
    return list;
  }

  rpc::Dict entries(nb::handle mapping, int depth) {
    budget_.spend(2 * nb::len(mapping), depth);
    rpc::Dict dict;
    for (const nb::handle pair : nb::list(mapping.attr("items")()))
      dict.push_back({convert(pair[0], depth), convert(pair[1], depth)});
    return dict;
  }

  rpc::Value convert(nb::handle object, int depth) {
    PyObject* const raw = object.ptr();
    if (object.is_none()) return {};
    if (PyBool_Check(raw)) return raw == Py_True;
    if (PyLong_Check(raw)) return integer(raw);
    if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
    if (PyComplex_Check(raw)) return nb::cast<std::complex<double>>(object);
    if (PyUnicode_Check(raw)) return to_utf8(object);
    if (PyBytes_Check(raw)) return rpc::Bytes{std::string(PyBytes_AS_STRING(raw), PyBytes_GET_SIZE(raw))};
    if (PyList_Check(raw)) return items(object, depth + 1);
    if (PyTuple_Check(raw)) return rpc::Tuple{items(object, depth + 1)};
    if (PyDict_Check(raw)) return entries(object, depth + 1);
    const nb::object pair = rpc_helper("simplify")(object);
    const nb::object simple = pair[0];
    if (nb::isinstance<rpc::RRef>(simple)) return nb::cast<rpc::RRef>(simple);
    if (nb::isinstance<nb::dict>(simple)) return sparse_tensor(simple);
    if (!nb::isinstance<distributed::ArrayView>(simple)) return convert(simple, depth);
    rpc::Array array;
    static_cast<distributed::ArrayView&>(array) = nb::cast<distributed::ArrayView>(simple);
    array.owner = dropped_with_gil(std::move(array.owner));
    array.is_tensor = nb::cast<bool>(pair[1]);
    return array;
  }

 private:
  rpc::Value sparse_tensor(nb::handle fields) {
    rpc::SparseTensor tensor{.layout = to_utf8(fields["layout"]),
                             .shape = nb::cast<std::vector<std::int64_t>>(fields["shape"]),
                             .is_coalesced = nb::cast<bool>(fields["is_coalesced"])};
    for (const nb::handle part : nb::list(fields["parts"]))
      tensor.parts.push_back(convert(part, 0).as<rpc::Array>());
    return tensor;
  }

  static rpc::Value integer(PyObject* number) {
    int overflow = 0;
    const std::int64_t small = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow == 0) return small;
    const std::uint64_t large = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred() == nullptr) return large;
    PyErr_Clear();
    throw nb::value_error("an integer of more than 64 bits cannot be sent");
  }

  detail::MessageBudget budget_;
};

template <class Framework>
nb::object adopt_array(const rpc::Array& array) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule owner(new Owner(array.owner),
                          [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  const std::vector<std::size_t> shape(array.shape.begin(), array.shape.end());
  return nb::cast(nb::ndarray<Framework>(array.data, shape.size(), shape.data(), owner, nullptr,
                                         dlpack_type_of(array.dtype), nb::device::cpu::value));
}

struct ObjectMaker {
  template <class Number>
  nb::object operator()(const Number& number) const {
    return nb::cast(number);
  }
  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(const std::string& text) const { return nb::str(text.data(), text.size()); }
  nb::object operator()(const rpc::Bytes& bytes) const {
    return nb::bytes(bytes.data.data(), bytes.data.size());
  }
  nb::object operator()(const rpc::Tuple& tuple) const { return nb::tuple((*this)(tuple.items)); }
  nb::object operator()(const rpc::RRef& reference) const {
    return rpc_helper("wrap_rref")(rpc::RRef(reference));
  }

  nb::object operator()(const rpc::List& items) const {
    nb::list list;
    for (const rpc::Value& item : items) list.append(from_value(item));
    return list;
  }
  nb::object operator()(const rpc::Dict& entries) const {
    nb::dict dict;
    for (const auto& [key, value] : entries) dict[from_value(key)] = from_value(value);
    return dict;
  }
  nb::object operator()(const rpc::Array& array) const {
    using enum distributed::DataType;
    if (array.is_tensor || array.dtype == bfloat16) return adopt_array<nb::pytorch>(array);
    nb::object values = adopt_array<nb::numpy>(array);
    if (array.dtype != int64 && array.dtype != uint64) return values;
    // They come as longlong, which NumPy and PyTorch tell apart from int64.
    return values.attr("view")(array.dtype == int64 ? "int64" : "uint64");
  }
  nb::object operator()(const rpc::SparseTensor& tensor) const {
    nb::list parts;
    for (const rpc::Array& part : tensor.parts) parts.append(adopt_array<nb::pytorch>(part));
    return rpc_helper("rebuild_sparse")(tensor.layout, tensor.shape, parts, tensor.is_coalesced);
  }
  nb::object operator()(const std::shared_ptr<rpc::Object>& object) const {
    const auto* kept = dynamic_cast<const KeptObject*>(object.get());
    return kept != nullptr ? nb::borrow(kept->object.get()) : from_value(object->to_data());
  }
};

}  // namespace

void set_conversion_limits(const rpc::Limits& limits) { conversion_limits = limits; }

HeldObject hold_eagerly(nb::handle object) { return {dropped_with_gil(hold(object)), object.ptr()}; }

void to_arguments(nb::handle args, nb::handle kwargs, rpc::List& list, rpc::Dict& dict) {
  DataConverter converter;
  list = converter.items(args, 0);
  if (!kwargs.is_none()) dict = converter.entries(kwargs, 0);
}

rpc::Value to_data(nb::handle object) { return DataConverter().convert(object, 0); }

rpc::Value to_kept(nb::handle object) { return std::make_shared<KeptObject>(object); }

nb::object from_value(const rpc::Value& value) { return std::visit(ObjectMaker(), value.variant()); }

nb::bytes encode_data(nb::handle object) {
  detail::Envelope envelope{.kind = detail::MessageKind::result};
  envelope.args.push_back(DataConverter(kDataLimits).convert(object, 0));
  const std::size_t bytes = detail::measure(
      envelope, kDataLimits, [](const rpc::RRef&) { throw ValueError("only RPC can send an RRef"); });
  return nb::bytes(detail::encode(envelope, bytes, {}).bytes.data(), bytes);
}

nb::object decode_data(const nb::bytes& data) {
  const rpc::Message message = detail::allocate_message(data.size());
  std::memcpy(message.bytes.data(), data.data(), data.size());
  const auto no_rref = [](const detail::ForkName&) -> rpc::RRef {
    throw ValueError("the data holds an RRef");
  };
  return from_value(detail::decode(message, kDataLimits, no_rref).args.at(0));
}

std::exception_ptr to_fault(nb::handle exception) {
  const nb::object fields = rpc_helper("describe_error")(exception);
  const auto message = nb::cast<std::string>(fields[1]);
  PythonFault fault(message);
  fault.type = nb::cast<std::string>(fields[0]);
  fault.message = message;
  fault.traceback = nb::cast<std::string>(fields[2]);
  fault.error_number = nb::cast<int>(fields[3]);
  return std::make_exception_ptr(fault);
}

void translate_fault(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const rpc::RemoteFailure& failure) {
    const nb::object error = rpc_helper("rebuild_error")(to_text(failure.type), to_text(failure.message),
                                                         to_text(failure.traceback), failure.error_number,
                                                         failure.worker.name, failure.worker.id);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

void run_python(const std::function<void()>& body) {
  if (Py_IsInitialized() == 0) throw Error("the interpreter has ended");
  with_gil([&] {
    keep_thread_state();
    try {
      body();
    } catch (const nb::python_error& error) {
      std::rethrow_exception(to_fault(error.value()));
    }
  });
}

}  // namespace holdall::python
