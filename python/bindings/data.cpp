// Inputs: paths, data frames by Arrow's stream interface, and rows as dicts.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cmath>
#include <unordered_map>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/arrow/arrow_source.h"
#include "holdall/data/arrow/table_files.h"
#include "holdall/data/source/column_names.h"
#include "holdall/data/source/row_collector.h"
#include "python/bindings/gil.h"

namespace holdall::python {
namespace {

using detail::ValueType;

std::unique_ptr<detail::Source> open_frame(nb::handle frame, std::string name) {
  const nb::object capsule = frame.attr("__arrow_c_stream__")();
  auto* stream =
      static_cast<detail::ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
  if (stream == nullptr) throw nb::python_error();
  if (stream->release == nullptr) throw ValueError(name + " has been read already");
  return detail::open_arrow(*stream, std::move(name));
}

std::string_view utf8_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes == nullptr) throw nb::python_error();
  return {bytes, static_cast<std::size_t>(size)};
}

// Python's objects as values. `describe` is `holdall._values.describe`, which knows the rarer types.
class ObjectReader {
 public:
  explicit ObjectReader(nb::callable describe) : describe_(std::move(describe)) {}

  /// The result lies in the object or in `scratch`.
  detail::Value read(nb::handle object, std::string& scratch, int depth = 0) const {
    const auto stored = [&](ValueType type, const auto& plain) {
      return detail::Value{type, scratch = detail::Value::of(type, plain).bytes};
    };
    constexpr int kDeepest = 16;
    if (object.is_none()) return {};
    if (depth > kDeepest) return {ValueType::unreadable, "list that deep"};
    if (PyUnicode_Check(object.ptr())) return detail::cell_of_string(utf8_of(object), scratch);
    if (PyBool_Check(object.ptr())) return stored(ValueType::flag, object.is(Py_True));
    if (PyFloat_Check(object.ptr())) {
      const double number = PyFloat_AsDouble(object.ptr());
      return std::isnan(number) ? detail::Value() : stored(ValueType::float64, number);
    }
    if (std::int64_t whole = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, whole))
      return stored(ValueType::int64, whole);
    if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) return read_list(object, scratch, depth);

    const auto [type, content] = nb::cast<std::pair<nb::object, nb::object>>(describe_(object));
    if (type.is_none()) {
      const detail::Value value = read(content, scratch, depth + 1);
      return {value.type, scratch = std::string(value.bytes)};
    }
    const auto bytes = nb::cast<nb::bytes>(content);
    return {nb::cast<ValueType>(type), scratch.assign(bytes.c_str(), bytes.size())};
  }

 private:
  detail::Value read_list(nb::handle items, std::string& list, int depth) const {
    list.clear();
    std::string scratch;
    for (const nb::handle object : items) {
      const detail::Value item = read(object, scratch, depth + 1);
      if (item.type == ValueType::unreadable) return {item.type, list = item.bytes};
      // Nested lists are read as one.
      item.type == ValueType::list ? static_cast<void>(list += item.bytes) : detail::append_item(list, item);
    }
    return {ValueType::list, list};
  }

  nb::callable describe_;
};

detail::Input rows_input(const nb::iterable& dicts, std::string name, nb::callable describe) {
  const ObjectReader reader(std::move(describe));
  detail::SourceInfo info{.name = std::move(name), .kind = detail::SourceKind::rows};
  std::unordered_map<std::string, std::size_t> positions;
  detail::RowCollector rows;
  std::vector<detail::ColumnBlock> blocks;
  std::string scratch;
  for (const nb::handle row : dicts) {
    for (const auto [key, object] : nb::cast<nb::dict>(row)) {
      const auto [entry, is_new] =
          positions.try_emplace(std::string(utf8_of(nb::str(key))), positions.size());
      if (is_new) info.columns.push_back(entry->first);
      if (rows.has(entry->second)) throw ValueError(info.place(rows.row(), entry->first) + " is given twice");
      rows.set(entry->second, reader.read(object, scratch));
    }
    rows.end_row();
    if (rows.is_full()) blocks.push_back(rows.take());
  }
  blocks.push_back(rows.take());
  for (detail::ColumnBlock& block : blocks)
    block.columns.resize(info.columns.size(), detail::constant_column({ValueType::absent}, block.rows()));
  info.has_rows = rows.row() != 0;
  if (info.has_rows && info.columns.empty()) throw ValueError(info.name + " has no columns");
  return {.source = detail::source_of_blocks(std::move(info), std::move(blocks))};
}

void share_cells(detail::Input& input, const nb::dict& cells, nb::callable describe) {
  const ObjectReader reader(std::move(describe));
  std::string scratch;
  for (const auto [key, object] : cells) {
    const detail::Value value = reader.read(object, scratch);
    input.shared.push_back({std::string(utf8_of(nb::str(key))), value.type, std::string(value.bytes)});
    if (value.type == ValueType::unreadable)
      detail::fail("shared[{}] is a {}, which no column can hold", detail::quote(input.shared.back().column),
                   value.bytes);
  }
}

}  // namespace

void bind_data(nb::module_& module) {
  nb::enum_<ValueType>(module, "ValueType")
      .value("id_text", ValueType::name)
      .value("numeral", ValueType::numeral)
      .value("float32", ValueType::float32)
      .value("date", ValueType::date)
      .value("local_time", ValueType::local_time)
      .value("utc_time", ValueType::utc_time)
      .value("duration", ValueType::duration)
      .value("uuid", ValueType::uuid)
      .value("unreadable", ValueType::unreadable);

  nb::class_<detail::Input>(module, "Input")
      .def_static("path", [](const std::filesystem::path& path) { return detail::Input{path}; })
      .def_static("frame",
                  [](nb::handle frame, std::string name) {
                    return detail::Input{.source = open_frame(frame, std::move(name))};
                  })
      .def_static("rows", rows_input)
      .def("share", share_cells);

  module.def("send_table", [](nb::handle frame, std::string name, std::int64_t first_row) {
    detail::send_table(*open_frame(frame, std::move(name)), first_row);
  });
  module.def("set_python_for_tables", &detail::set_python_for_tables);
}

}  // namespace holdall::python
