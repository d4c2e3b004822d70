#pragma once

#include <sealift/pipeline/decoder.hpp>
#include <vector>

#include "devices.hpp"
#include "huge_pages.hpp"

namespace sealift::python {

/// Gives buffers their Python owners (tensors, storages, bytes) and fills them all in one pass.
class BufferLoader {
 public:
  /// What memory a tensor gets.
  enum class Use : u8 {
    owned,     ///< Its own, on the device that the assembler's placement gives.
    adopted,   ///< The same, but the source's memory if the source allows it.
    borrowed,  ///< As `adopted`, and on the host.
  };

  BufferLoader(Decoder& decoder, nb::handle assembler)
      : decoder_(decoder),
        graph_(decoder.graph()),
        assembler_(assembler),
        moves_(nb::cast<bool>(assembler.attr("moves"))),
        buffers_(graph_.buffers.size()) {
    for (const TensorEntry& tensor : graph_.tensors) {
      if (tensor.buffer != no_index) ++buffers_[tensor.buffer].views;
    }
  }

  /// Plans to load the buffer of a tensor or a text node; other values have none.
  void want(Value value, Use use) {
    if (const Node* text = graph_.node_of(value, Kind::text)) want_bytes(*text);
    if (value.tag == Tag::tensor) want_tensor(graph_.tensors[value.word], use);
  }

  /// Loads what is wanted. With `verify_rest`, checks the other buffers too.
  void load(bool verify_rest) {
    if (failed_) fail(ErrorKind::damaged, {"reading the message has already failed"});
    if (planned_bytes_ == 0 && blocks_.empty() && !verify_rest) return;
    failed_ = true;
    // Kernels that are still queued may use the memory, even though it has just been allocated.
    accelerators_.wait_for_current_streams();
    {
      const BulkWork work(decoder_.is_stream() ||
                          BulkWork::is_large(verify_rest ? decoder_.size() : planned_bytes_));
      back_with_huge_pages(std::exchange(fresh_, {}));
      decoder_.read(requests_);
      decoder_.load(blocks_);
      if (verify_rest) decoder_.verify(decoder_.all_buffers());
    }
    failed_ = false;
    requests_.truncate(0);
    blocks_.truncate(0);
    planned_bytes_ = 0;
  }

  /// A text node's bytes, as the type that it names.
  nb::object bytes(const Node& text) {
    const u32 buffer = graph_.child(text, 0).index();
    if (buffers_[buffer].views != 0) fail(ErrorKind::damaged, {"a buffer has two uses"});
    return buffers_[buffer].owner ? buffers_[buffer].owner : memory(buffer);
  }

  /// A strided tensor with the saved values.
  nb::object tensor(const TensorEntry& saved) {
    if (saved.buffer == no_index) return allocate(saved, device(place_of(saved)));
    Buffer& buffer = buffers_[saved.buffer];
    if (buffer.is_the_tensor) return buffer.owner;
    if (!buffer.owner && is_whole_buffer(saved)) return wrap(saved);
    if (!buffer.owner) buffer.owner = helpers().attr("storage_on")(memory(saved.buffer));
    if (const DeviceName* place = std::exchange(buffer.copy_to, nullptr)) {
      buffer.owner = Accelerators::helpers().attr("copy_to")(buffer.owner, device(*place));
    }
    return helpers().attr("view")(buffer.owner, dtype(saved), saved.offset / saved.item_size,
                                  numbers(graph_.shape(saved)), numbers(graph_.strides(saved)));
  }

  nb::handle dtype(const TensorEntry& saved) {
    const u64 key = (u64{saved.dtype} << 16 | saved.item_size) << 1 |
                    ((saved.flags & TensorEntry::composite) != 0 ? 1 : 0);
    if (dtype_index_[key] == no_index) {
      dtypes_.push_back(helpers().attr("dtype_named")(lenient_string(graph_.string(saved.dtype)),
                                                      saved.item_size, (key & 1) != 0,
                                                      lenient_string(graph_.note("torch"))));
      dtype_index_[key] = static_cast<u32>(dtypes_.size() - 1);
    }
    return dtypes_[dtype_index_[key]];
  }

  static nb::object numbers(Rows<i64> values) {
    nb::object tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(values.size())));
    for (Py_ssize_t i = 0; const i64 value : values) {
      PyTuple_SET_ITEM(tuple.ptr(), i++, checked(PyLong_FromLongLong(value)).release().ptr());
    }
    return tuple;
  }

  /// The module sealift._torch.tensors, which imports torch.
  nb::handle helpers() {
    if (!helpers_) helpers_ = nb::module_::import_("sealift._torch.tensors");
    return helpers_;
  }

 private:
  struct Buffer {
    nb::object owner;
    const DeviceName* copy_to = nullptr;  ///< A device that only torch's own copy reaches.
    u32 views = 0;                        ///< How many tensors it has.
    bool is_planned = false;
    bool is_the_tensor = false;  ///< Else the owner of a tensor's buffer is a storage.
  };

  bool is_whole_buffer(const TensorEntry& saved) const {
    u64 end = 1;
    for (u32 i = 0; i < saved.rank; ++i) {
      if (graph_.shape(saved)[i] == 0) return false;
      end += static_cast<u64>((graph_.shape(saved)[i] - 1) * graph_.strides(saved)[i]);
    }
    return buffers_[saved.buffer].views == 1 && saved.offset == 0 &&
           end * saved.item_size == graph_.buffers[saved.buffer].size;
  }

  /// False if the buffer is planned already, or is to stay in the engine's memory.
  bool needs_owner(u32 buffer, bool prefers_block) {
    if (std::exchange(buffers_[buffer].is_planned, true)) return false;
    planned_bytes_ += graph_.buffers[buffer].size;
    if (prefers_block) blocks_.push_back(buffer);
    if (!prefers_block) decoder_.budget().charge(graph_.buffers[buffer].size);
    return !prefers_block;
  }

  void request(u32 buffer, nb::object owner, void* data, Device* accelerator = nullptr) {
    const u64 size = graph_.buffers[buffer].size;
    if (!accelerator && size >= large_buffer)
      fresh_.emplace_back(static_cast<std::byte*>(data), size);
    buffers_[buffer].owner = std::move(owner);
    if (size != 0) requests_.push_back({buffer, static_cast<std::byte*>(data), accelerator});
  }

  void want_bytes(const Node& text) {
    const u32 buffer = graph_.child(text, 0).index();
    const auto size = static_cast<Py_ssize_t>(graph_.buffers[buffer].size);
    const std::string_view type = graph_.type_name(text);
    if (buffers_[buffer].views != 0 || !needs_owner(buffer, type != "bytes" && type != "bytearray"))
      return;
    const nb::object owner =
        checked(type == "bytes" ? PyBytes_FromStringAndSize(nullptr, size)
                                : PyByteArray_FromStringAndSize(nullptr, size));
    request(buffer, owner,
            type == "bytes" ? PyBytes_AS_STRING(owner.ptr()) : PyByteArray_AS_STRING(owner.ptr()));
  }

  /// torch allocates the memory, since only then can the tensor be resized.
  void want_tensor(const TensorEntry& saved, Use use) {
    if (saved.buffer == no_index || buffers_[saved.buffer].is_planned) return;
    Buffer& buffer = buffers_[saved.buffer];
    const DeviceName& place = use == Use::borrowed ? cpu_ : place_of(saved);
    if (!needs_owner(saved.buffer,
                     place.is_cpu() && use != Use::owned && decoder_.can_adopt(saved.buffer)))
      return;
    Device* const accelerator = accelerators_.reach(place);
    if (!place.is_cpu() && !accelerator) buffer.copy_to = &place;
    const nb::handle where = device(buffer.copy_to ? cpu_ : place);
    buffer.is_the_tensor = !buffer.copy_to && is_whole_buffer(saved);
    const nb::object owner = buffer.is_the_tensor ? allocate(saved, where)
                                                  : helpers().attr("new_storage")(
                                                        graph_.buffers[saved.buffer].size, where);
    request(saved.buffer, owner, memory_of(owner), accelerator);
  }

  /// The result lives as long as the assembler.
  const DeviceName& place_of(const TensorEntry& saved) {
    if (!moves_ && graph_.device(saved) == "cpu") return cpu_;
    return nb::cast<Placement&>(attribute(assembler_, SEALIFT_NAME("placement")))
        .of_tensor(graph_, saved);
  }

  nb::handle device(const DeviceName& name) {
    nb::object& known = devices_[&name];
    if (!known)
      known = &name == &cpu_ ? nb::object(helpers().attr("CPU"))
                             : Accelerators::helpers().attr("named")(name.str().c_str());
    return known;
  }

  nb::object allocate(const TensorEntry& saved, nb::handle where) {
    if (!empty_strided_) {
      empty_strided_ = helpers().attr("empty_strided");
      keywords_ =
          nb::make_tuple(nb::handle(SEALIFT_NAME("dtype")), nb::handle(SEALIFT_NAME("device")));
    }
    const nb::object shape = numbers(graph_.shape(saved));
    const nb::object strides = numbers(graph_.strides(saved));
    PyObject* arguments[] = {shape.ptr(), strides.ptr(), dtype(saved).ptr(), where.ptr()};
    return checked(PyObject_Vectorcall(empty_strided_.ptr(), arguments, 2, keywords_.ptr()));
  }

  /// The only tensor on a buffer in the engine's memory, in half the calls that a view takes.
  nb::object wrap(const TensorEntry& saved) {
    nb::object tensor = attribute(helpers(), SEALIFT_NAME("frombuffer"))(
        memory(saved.buffer), nb::arg("dtype") = dtype(saved));
    return attribute(tensor, SEALIFT_NAME("as_strided_"))(numbers(graph_.shape(saved)),
                                                          numbers(graph_.strides(saved)));
  }

  nb::object memory(u32 buffer) {
    const Block& block = decoder_.block(buffer);
    return Memory{{block.data, graph_.buffers[buffer].size}, block.owner, true}.view();
  }

  Decoder& decoder_;
  const Graph& graph_;
  nb::handle assembler_;
  bool moves_;  ///< Whether the caller has asked for devices.
  const DeviceName cpu_{"cpu"};
  std::map<const DeviceName*, nb::object> devices_;
  Accelerators accelerators_;
  std::vector<Buffer> buffers_;
  Table<Decoder::Request> requests_;
  std::vector<MutableByteSpan> fresh_;
  Table<u32> blocks_;
  u64 planned_bytes_ = 0;
  bool failed_ = false;
  nb::object helpers_;
  nb::object empty_strided_;
  nb::object keywords_;
  IndexMap dtype_index_;
  std::vector<nb::object> dtypes_;
};

}  // namespace sealift::python
