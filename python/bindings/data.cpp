// Data frames, by Arrow's stream interface.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <cstdio>

#include "holdall/data/arrow/arrow_source.h"
#include "holdall/data/arrow/table_files.h"
#include "python/bindings/gil.h"

namespace holdall::python {
namespace {

std::unique_ptr<detail::ByteStream> text_of_frame(nb::handle frame, std::string name) {
  const nb::object capsule = frame.attr("__arrow_c_stream__")();
  auto* stream =
      static_cast<detail::ArrowArrayStream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
  if (stream == nullptr) throw nb::python_error();
  if (stream->release == nullptr) throw ValueError(name + " has been read already");
  return detail::table_text_of(*stream, std::move(name));
}

struct MountedFrame {
  std::unique_ptr<detail::MountedTable> table;
};

}  // namespace

void bind_data(nb::module_& module) {
  nb::class_<MountedFrame>(module, "MountedFrame")
      .def("__init__",
           [](MountedFrame* self, nb::handle frame, std::string name) {
             new (self)
                 MountedFrame{std::make_unique<detail::MountedTable>(text_of_frame(frame, std::move(name)))};
           })
      .def("path", [](const MountedFrame& self) { return self.table ? self.table->path().string() : ""; })
      .def("close", [](MountedFrame& self) { self.table.reset(); });
  module.def("print_frame", [](nb::handle frame, std::string name) {
    const auto stream = text_of_frame(frame, std::move(name));
    for (std::string text; stream->append_to(text, std::size_t{1} << 16) != 0; text.clear()) {
      if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
        throw IoError("cannot write the table", errno);
    }
  });
  module.def("set_python_for_tables", &detail::set_python_for_tables);
}

}  // namespace holdall::python
