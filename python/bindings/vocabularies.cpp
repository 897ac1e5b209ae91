// Open vocabularies.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "holdall/sharding/open_vocabularies.h"
#include "python/bindings/shared_operator.h"

namespace holdall::python {
namespace {

using namespace nb::literals;
using Numbers = Dense<const std::int64_t>;
using Texts = std::vector<std::string>;
// How many ids have rows and how many rows are used, then the keys, texts, counts and last uses.
template <class Array>
using StateFields = std::tuple<std::int64_t, std::int64_t, Array, Texts, Array, Array>;

// The operator's lock guards both.
struct SharedVocabularies {
  SharedVocabularies(SharedOperator& its_owner,
                     const std::vector<std::tuple<std::int64_t, std::string, float>>& fields, bool are_texts)
      : owner(its_owner) {
    std::vector<Admission> admissions;
    admissions.reserve(fields.size());
    for (const auto& [min_count, eviction, init_bound] : fields)
      admissions.push_back({min_count, choice<Eviction>("eviction", eviction), init_bound});
    owner.write([&](EmbeddingOperator& tables) {
      inner =
          std::make_unique<OpenVocabularies>(tables, admissions, are_texts ? IdKind::text : IdKind::number);
    });
  }

  template <class Body>
  auto read(const Body& body, int threads = 0) const {
    decltype(body(*inner)) result;
    owner.read([&](const EmbeddingOperator&) { result = body(*inner); }, threads);
    return result;
  }

  SharedOperator& owner;
  std::unique_ptr<OpenVocabularies> inner;
};

// The views last as long as the tuple.
std::vector<std::string_view> views_of(const SharedVocabularies& self, const nb::tuple& texts) {
  std::vector<std::string_view> views;
  views.reserve(texts.size());
  for (const nb::handle text : texts) {
    Py_ssize_t size = 0;
    const char* const letters =
        PyUnicode_Check(text.ptr()) ? PyUnicode_AsUTF8AndSize(text.ptr(), &size) : nullptr;
    if (letters == nullptr) {
      PyErr_Clear();
      const std::string fault = fmt::format("ids[{}] must be a valid str, and is a {}", views.size(),
                                            nb::type_name(text.type()).c_str());
      self.owner.read([&](const EmbeddingOperator&) { self.inner->refuse_batch(fault); });
      throw nb::type_error(fault.c_str());
    }
    views.emplace_back(letters, size);
  }
  return views;
}

// `mode` is "find", "admit", or "add", which waits for no count.
Result<std::int32_t> rows_of(SharedVocabularies& self, const std::string& mode, const Readable& numbers,
                             const nb::tuple& texts, const Readable& offsets, const Readable& batch_sizes,
                             int threads) {
  const std::vector<std::string_view> views = views_of(self, texts);
  const IdBatch batch{{to_indices(numbers), to_indices(offsets), {}, to_indices(batch_sizes)}, views};
  auto rows = std::make_unique<RowBatch>();
  if (mode == "find") {
    *rows = self.read([&](const OpenVocabularies& inner) { return inner.find(batch); }, threads);
  } else {
    self.owner.write([&](EmbeddingOperator&) { *rows = self.inner->admit(batch, mode == "add"); }, threads);
  }
  // Some consumers refuse a null pointer, even with no values.
  static std::int32_t nothing = 0;
  const std::size_t count = rows->rows->size();
  auto* const values = count == 0 ? &nothing : const_cast<std::int32_t*>(rows->rows->data());
  return {values, {count}, nb::capsule(rows.release(), [](void* its) noexcept {
            delete static_cast<RowBatch*>(its);
          })};
}

auto admitted_ids(const SharedVocabularies& self, std::size_t table) {
  AdmittedIds ids = self.read([&](const OpenVocabularies& inner) { return inner.ids(table); });
  return std::tuple(adopt(std::move(ids.keys)), std::move(ids.texts), adopt(std::move(ids.rows)));
}

auto state_of(const SharedVocabularies& self) {
  std::vector<StateFields<Result<std::int64_t>>> fields;
  for (VocabularyState& its : self.read([](const OpenVocabularies& inner) { return inner.state(); }))
    fields.emplace_back(its.admitted, its.used_rows, adopt(std::move(its.keys)), std::move(its.texts),
                        adopt(std::move(its.counts)), adopt(std::move(its.last_uses)));
  return fields;
}

void restore_state(SharedVocabularies& self, const std::vector<StateFields<Numbers>>& fields) {
  const auto copy = [](const Numbers& array) {
    return std::vector(array.data(), array.data() + array.size());
  };
  std::vector<VocabularyState> state;
  state.reserve(fields.size());
  for (const auto& [admitted, used_rows, keys, texts, counts, last_uses] : fields)
    state.push_back({admitted, copy(keys), texts, copy(counts), copy(last_uses), used_rows});
  self.owner.write([&](EmbeddingOperator&) { self.inner->restore(state); });
}

}  // namespace

void bind_vocabularies(nb::module_& module) {
  nb::class_<SharedVocabularies>(module, "Vocabularies")
      .def(
          nb::init<SharedOperator&, const std::vector<std::tuple<std::int64_t, std::string, float>>&, bool>(),
          nb::keep_alive<1, 2>())
      .def("rows", rows_of, "mode"_a, "numbers"_a.noconvert().none(), "texts"_a, "offsets"_a.noconvert(),
           "batch_sizes"_a.noconvert().none(), "threads"_a)
      .def("refuse_batch",
           [](const SharedVocabularies& self, const std::string& reason) {
             self.owner.read([&](const EmbeddingOperator&) { self.inner->refuse_batch(reason); });
           })
      .def("size",
           [](const SharedVocabularies& self, std::size_t table) {
             return self.read([&](const OpenVocabularies& inner) { return inner.size(table); });
           })
      .def("ids", admitted_ids)
      .def("state", state_of)
      .def("restore", restore_state);
}

}  // namespace holdall::python
