// sealift._core: the walker, the builder and the engine, for the package's own use.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <sealift/graph/wrappers.hpp>
#include <sealift/io/atomic_file.hpp>
#include <sealift/pipeline/encoder.hpp>

#include "checkpoints.hpp"
#include "object_walker.hpp"
#include "opened_message.hpp"

namespace sealift::python {
namespace {

nb::object as_bytes(Encoder& encoder) {
  PyObject* bytes =
      checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(encoder.size_bound())))
          .release()
          .ptr();
  nb::object owner = nb::steal(bytes);
  u64 size = 0;
  {
    const BulkWork work(BulkWork::is_large(encoder.size_bound()));
    system::huge_pages_hint(PyBytes_AS_STRING(bytes), encoder.size_bound());
    size = encoder.write(reinterpret_cast<std::byte*>(PyBytes_AS_STRING(bytes)));
  }
  owner.release();
  check(_PyBytes_Resize(&bytes, static_cast<Py_ssize_t>(size)));
  return nb::steal(bytes);
}

u64 outline(const Graph& graph) {
  const auto is_code = [](const Node& node) { return node.kind == Kind::code; };
  if (graph.tensors.empty() && std::ranges::none_of(graph.nodes, is_code)) return 0;
  const Manifest manifest(graph);
  Table<std::byte> bytes;
  manifest.fill(0, {bytes.extend(manifest.size()), manifest.size()});
  return hash(bytes.data(), bytes.size());
}

nb::object as_frames(Encoder& encoder) {
  Message message;
  {
    const BulkWork work(BulkWork::is_large(encoder.size_bound()));
    message = encoder.frames();
  }
  nb::list frames;
  for (std::size_t i = 0; i < message.frames().size(); ++i) {
    frames.append(Memory{message.frames()[i], message.owner(i), false}.view());
  }
  return frames;
}

/// `to` is `bytes` or `list` for a result of that type, a path as bytes, or a file's write method.
/// With `int`, the result is a hash of all but the buffers' bytes; 0 if there is no tensor or code.
nb::object write(nb::handle object, nb::handle reducer, nb::handle to, std::string_view codec,
                 bool checksum) {
  Builder builder;
  builder.note("python", PY_VERSION);
  {
    const NoCollection no_collection;
    ObjectWalker walker(builder, reducer);
    try {
      walker.finish(walker.write(object.ptr()));
    } catch (...) {
      reducer.attr("path") = walker.path();
      throw;
    }
  }
  if (nb::cast<bool>(reducer.attr("assigns_globals"))) builder.note("assigns_globals", "yes");
  if (to.is(nb::handle(&PyLong_Type))) return nb::int_(outline(builder.graph()));
  if (nb::isinstance<Handover>(to)) return nb::cast<Handover&>(to)(builder);
  const bool is_file_object = !PyBytes_Check(to.ptr()) && !PyType_Check(to.ptr());
  Encoder encoder(builder, {codec, nullptr, checksum, is_file_object ? 1U : 0U});
  if (to.is(nb::handle(&PyBytes_Type))) return as_bytes(encoder);
  if (to.is(nb::handle(&PyList_Type))) return as_frames(encoder);
  {
    const BulkWork work;
    if (is_file_object) {
      FileObjectSink sink(to);
      encoder.write(sink);
    } else {
      AtomicFile file(PyBytes_AS_STRING(to.ptr()));
      encoder.write(file);
      file.commit();
    }
  }
  return nb::none();
}

/// Each of `names` without the wrappers that `tensor_names` show.
nb::list unwrapped(const nb::list& tensor_names, const nb::list& names) {
  std::vector<std::pair<std::string, bool>> tensors;
  for (const nb::handle name : tensor_names) tensors.emplace_back(view(name), true);
  const Unwrapper unwrap(tensors);
  nb::list plain;
  for (const nb::handle name : names) plain.append(unwrap(std::string(view(name))));
  return plain;
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    const nb::object made =
        nb::module_::import_("sealift._errors")
            .attr("from_engine")(static_cast<int>(error.kind()), lenient_string(error.what()),
                                 error.error_number());
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

}  // namespace
}  // namespace sealift::python

NB_MODULE(_core, module) {
  using namespace sealift::python;  // NOLINT(google-build-using-namespace)
  nb::set_leak_warnings(false);     // Frames and tensors may outlive the module.
  nb::register_exception_translator(&translate);
  module.attr("VERSION") = SEALIFT_VERSION;

  static PyType_Slot buffer_slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(&Memory::get_buffer)}, {}};
  const nb::class_<Memory> memory(module, "Memory", nb::type_slots(buffer_slots));

  module.def("write", &sealift::python::write, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg());
  module.def("hash", [](std::uintptr_t address, std::size_t size) {
    return hash(reinterpret_cast<const void*>(address), size);  // NOLINT(performance-no-int-to-ptr)
  });
  module.def("unwrapped", &unwrapped);
  bind_checkpoints(module);
  nb::class_<Placement>(module, "Placement")
      .def("__init__",
           [](Placement* self, const nb::dict& pairs, nb::object count, nb::object current) {
             sealift::DeviceMap map;
             for (const auto [from, to] : pairs) map.add({view(from), view(to)});
             new (self) Placement(map, machine_of(std::move(count), std::move(current)));
           })
      .def("of_device",
           [](Placement& self, std::string_view name) { return self.of_device(name).str(); })
      .def("of_generator",
           [](Placement& self, std::string_view name) { return self.of_generator(name).str(); });
  nb::class_<OpenedMessage>(module, "Message")
      .def(nb::init<const nb::object&, std::optional<std::string_view>, bool, bool, u64,
                    nb::object>(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("load", &OpenedMessage::load)
      .def("finish_stream", &OpenedMessage::finish_stream)
      .def("verify", &OpenedMessage::verify)
      .def("build", &OpenedMessage::build)
      .def("root", &OpenedMessage::root)
      .def("kind", &OpenedMessage::kind)
      .def("children", &OpenedMessage::children)
      .def("find", &OpenedMessage::find)
      .def("tensors_and_modules", &OpenedMessage::tensors_and_modules)
      .def("imports", &OpenedMessage::imports)
      .def("name_of", &OpenedMessage::name_of, nb::arg().none())
      .def("note", &OpenedMessage::note);
}
