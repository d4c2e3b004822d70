#pragma once

#include <sealift/pipeline/decoder.hpp>
#include <vector>

#include "python.hpp"

namespace sealift::python {

/// Gives buffers their Python owners (tensors, storages, bytes) and fills them all in one pass.
class BufferLoader {
 public:
  explicit BufferLoader(Decoder& decoder)
      : decoder_(decoder), graph_(decoder.graph()), owners_(graph_.buffers.size()) {
    views_.extend_filled(graph_.buffers.size(), 0);
    for (const TensorEntry& tensor : graph_.tensors) {
      if (tensor.buffer != no_index) ++views_[tensor.buffer];
    }
  }

  /// Plans to load the buffer of a tensor or a text node; other values have none.
  void want(Value value, bool may_adopt) {
    if (const Node* text = graph_.node_of(value, Kind::text)) want_bytes(*text);
    if (value.tag == Tag::tensor) want_tensor(graph_.tensors[value.word], may_adopt);
  }

  /// Loads what is wanted. With `verify_rest`, checks the other buffers too.
  void load(bool verify_rest) {
    if (failed_) fail(ErrorKind::damaged, {"reading the message has already failed"});
    failed_ = true;
    {
      const BulkWork work(decoder_.is_stream() || BulkWork::is_large(planned_bytes_));
      if (decoder_.is_stream() && !std::exchange(stream_ended_, true)) {
        decoder_.read_stream(requests_);
      } else {
        decoder_.read(requests_);
      }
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
    if (views_[buffer] != 0) fail(ErrorKind::damaged, {"a buffer has two uses"});
    return owners_[buffer] ? owners_[buffer] : memory(buffer);
  }

  /// A strided tensor with the saved values.
  nb::object tensor(const TensorEntry& saved) {
    if (saved.buffer == no_index)
      return allocate(saved, (saved.flags & TensorEntry::meta) != 0 ? "META" : "CPU");
    nb::object& owner = owners_[saved.buffer];
    if (owner && is_whole_buffer(saved)) return owner;
    if (!owner) owner = helpers().attr("storage_on")(memory(saved.buffer));
    const nb::object storage = owner;
    if (is_whole_buffer(saved)) owner.reset();
    return helpers().attr("view")(storage, dtype(saved), saved.offset / saved.item_size,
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
  bool is_whole_buffer(const TensorEntry& saved) const {
    u64 end = 1;
    for (u32 i = 0; i < saved.rank; ++i) {
      if (graph_.shape(saved)[i] == 0) return false;
      end += static_cast<u64>((graph_.shape(saved)[i] - 1) * graph_.strides(saved)[i]);
    }
    return views_[saved.buffer] == 1 && saved.offset == 0 &&
           end * saved.item_size == graph_.buffers[saved.buffer].size;
  }

  /// False if the buffer is planned already, or is to stay in the engine's memory.
  bool needs_owner(u32 buffer, bool prefers_block) {
    if (std::exchange(planned_[u64{buffer} + 1], 0) != no_index) return false;
    planned_bytes_ += graph_.buffers[buffer].size;
    if (prefers_block) blocks_.push_back(buffer);
    if (!prefers_block) decoder_.budget().charge(graph_.buffers[buffer].size);
    return !prefers_block;
  }

  void request(u32 buffer, nb::object owner, void* data) {
    const u64 size = graph_.buffers[buffer].size;
    system::huge_pages_hint(data, size);
    owners_[buffer] = std::move(owner);
    if (size != 0) requests_.push_back({buffer, static_cast<std::byte*>(data)});
  }

  void want_bytes(const Node& text) {
    const u32 buffer = graph_.child(text, 0).index();
    const auto size = static_cast<Py_ssize_t>(graph_.buffers[buffer].size);
    const std::string_view type = graph_.type_name(text);
    if (views_[buffer] != 0 || !needs_owner(buffer, type != "bytes" && type != "bytearray")) return;
    const nb::object owner =
        checked(type == "bytes" ? PyBytes_FromStringAndSize(nullptr, size)
                                : PyByteArray_FromStringAndSize(nullptr, size));
    request(buffer, owner,
            type == "bytes" ? PyBytes_AS_STRING(owner.ptr()) : PyByteArray_AS_STRING(owner.ptr()));
  }

  /// torch allocates the memory, since only then can the tensor be resized.
  void want_tensor(const TensorEntry& saved, bool may_adopt) {
    if (saved.buffer == no_index ||
        !needs_owner(saved.buffer, may_adopt && decoder_.can_adopt(saved.buffer)))
      return;
    const nb::object owner = is_whole_buffer(saved)
                                 ? allocate(saved, nullptr)
                                 : helpers().attr("new_storage")(graph_.buffers[saved.buffer].size);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    request(saved.buffer, owner,
            reinterpret_cast<void*>(to_u64(call_method(owner, SEALIFT_NAME("data_ptr")))));
  }

  nb::object allocate(const TensorEntry& saved, const char* device) {
    if (!empty_strided_) {
      empty_strided_ = helpers().attr("empty_strided");
      cpu_ = helpers().attr("CPU");
      keywords_ =
          nb::make_tuple(nb::handle(SEALIFT_NAME("dtype")), nb::handle(SEALIFT_NAME("device")));
    }
    const nb::object shape = numbers(graph_.shape(saved));
    const nb::object strides = numbers(graph_.strides(saved));
    const nb::object where = device ? nb::object(helpers().attr(device)) : cpu_;
    PyObject* arguments[] = {shape.ptr(), strides.ptr(), dtype(saved).ptr(), where.ptr()};
    return checked(PyObject_Vectorcall(empty_strided_.ptr(), arguments, 2, keywords_.ptr()));
  }

  nb::object memory(u32 buffer) {
    const Block& block = decoder_.block(buffer);
    return Memory{{block.data, graph_.buffers[buffer].size}, block.owner, true}.view();
  }

  Decoder& decoder_;
  const Graph& graph_;
  std::vector<nb::object> owners_;
  Table<u32> views_;  ///< How many tensors each buffer has.
  IndexMap planned_;
  Table<Decoder::Request> requests_;
  Table<u32> blocks_;
  u64 planned_bytes_ = 0;
  bool stream_ended_ = false;
  bool failed_ = false;
  nb::object helpers_;
  nb::object empty_strided_;
  nb::object cpu_;
  nb::object keywords_;
  IndexMap dtype_index_;
  std::vector<nb::object> dtypes_;
};

}  // namespace sealift::python
