#pragma once

#include <nanobind/ndarray.h>

#include <sealift/graph/tensor_set.hpp>

#include "devices.hpp"

namespace sealift::python {

/// Adds torch tensors to a graph without linking LibTorch.
class TensorExporter {
 public:
  /// `helpers` is the module sealift._torch.tensors.
  TensorExporter(Builder& builder, nb::object helpers)
      : builder_(builder),
        tensors_(builder),
        helpers_(std::move(helpers)),
        cpu_(builder.intern("cpu")) {
    const nb::object capsule = helpers_.attr("EXCHANGE_API");
    api_ =
        static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (!api_) throw nb::python_error();
    builder.note("torch", view(helpers_.attr("VERSION")));
  }

  /// The common case, with no Python code run: a strided CPU or CUDA tensor with nothing attached.
  /// Returns no_index for any other.
  u32 add_plain(nb::handle tensor, bool is_parameter) {
    const bool requires_grad = attribute(tensor, SEALIFT_NAME("requires_grad")).is(Py_True);
    if (has_attachments(tensor, requires_grad)) return no_index;
    nb::dlpack::dltensor exported;
    if (api_->dltensor_from_py_object(tensor.ptr(), &exported) != 0) {
      PyErr_Clear();
      return no_index;
    }
    constexpr u8 complex_code = 5;
    TensorSource source;
    source.device = cpu_;
    if (exported.device.device_type == nb::device::cuda::value) {
      const DeviceName name{"cuda", exported.device.device_id};
      source.device = builder_.intern(name.str());
      source.accelerator = accelerators_.reach(name);
    }
    const bool is_reachable =
        exported.device.device_type == nb::device::cpu::value || source.accelerator;
    if (!is_reachable || !exported.data || !exported.strides ||
        exported.dtype.code == complex_code ||
        call_method(tensor, SEALIFT_NAME("is_neg")).is(Py_True)) {
      return no_index;
    }
    const auto rank = static_cast<std::size_t>(exported.ndim);
    source.shape = {exported.shape, rank};
    source.strides = {exported.strides, rank};
    source.flags = (requires_grad ? TensorEntry::requires_grad : 0) |
                   (is_parameter ? TensorEntry::parameter : 0);
    set_dtype(source, attribute(tensor, SEALIFT_NAME("dtype")));
    set_storage(source, call_method(tensor, SEALIFT_NAME("untyped_storage")),
                to_u64(call_method(tensor, SEALIFT_NAME("storage_offset"))));
    return tensors_.add(source);
  }

  /// Any tensor, as Python describes it. Also returns the fields of its extras.
  std::pair<u32, nb::object> add_described(nb::handle tensor) {
    const nb::object described = helpers_.attr("describe")(tensor);
    Table<i64> dims;
    for (const nb::handle number : described.attr("dims")) dims.push_back(nb::cast<i64>(number));
    TensorSource source;
    source.shape = dims.from(0).first(dims.size() / 2);
    source.strides = dims.from(dims.size() / 2);
    source.flags = nb::cast<u32>(described.attr("flags"));
    source.device = builder_.intern(view(described.attr("device")));
    set_dtype(source, described.attr("dtype"));
    nb::object storage = described.attr("storage");
    if (!storage.is_none() && source.device != cpu_) {
      source.accelerator = accelerators_.reach(DeviceName::parse(view(described.attr("device"))));
      if (!source.accelerator)
        storage = Accelerators::helpers().attr("host_copy")(storage, host_copies_);
    }
    if (!storage.is_none())
      set_storage(source, std::move(storage), to_u64(described.attr("offset")));
    return {tensors_.add(source), described.attr("extras")};
  }

  void finish() {
    tensors_.finish();
    accelerators_.wait_for_current_streams();
  }

 private:
  /// DLPack's C exchange API, as far as we use it.
  struct ExchangeApi {
    u32 version[2];
    void* previous;
    void* managed_functions[3];
    int (*dltensor_from_py_object)(void* object, nb::dlpack::dltensor* out);
  };

  static bool has_attachments(nb::handle tensor, bool requires_grad) {
    PyObject* const* attributes = _PyObject_GetDictPtr(tensor.ptr());
    if (attributes && *attributes && PyDict_GET_SIZE(*attributes) != 0) return true;
    if (requires_grad &&
        (!attribute(tensor, SEALIFT_NAME("is_leaf")).is(Py_True) ||
         !attribute(tensor, SEALIFT_NAME("_backward_hooks")).is_none() ||
         !attribute(tensor, SEALIFT_NAME("_post_accumulate_grad_hooks")).is_none())) {
      return true;
    }
    return !attribute(tensor, SEALIFT_NAME("grad")).is_none();
  }

  void set_dtype(TensorSource& source, nb::handle dtype) {
    if (!dtype.is(last_dtype_)) {
      last_name_ = builder_.intern(view(nb::str(dtype)).substr(std::string_view("torch.").size()));
      last_item_size_ = nb::cast<u16>(dtype.attr("itemsize"));
      last_dtype_ = dtype;
    }
    source.dtype = last_name_;
    source.item_size = last_item_size_;
  }

  /// Holds the storage and not the tensor, whose `.data` may be replaced meanwhile.
  void set_storage(TensorSource& source, nb::object storage, u64 offset) {
    u64 end = offset + 1;
    for (std::size_t i = 0; i < source.shape.size(); ++i) {
      if (source.shape[i] == 0) return;
      end += static_cast<u64>((source.shape[i] - 1) * source.strides[i]);
    }
    if (end * source.item_size > to_u64(call_method(storage, SEALIFT_NAME("nbytes")))) {
      fail(ErrorKind::invalid, {"the tensor's storage was freed or shrunk"});
    }
    source.storage = memory_of(storage);
    source.offset = offset * source.item_size;
    source.owner = builder_.keep(share(std::move(storage)));
  }

  Builder& builder_;
  TensorSet tensors_;
  nb::object helpers_;
  nb::dict host_copies_;
  Accelerators accelerators_;
  const ExchangeApi* api_ = nullptr;
  u32 cpu_;
  nb::handle last_dtype_;  ///< torch's dtypes are never freed.
  u32 last_name_ = 0;
  u16 last_item_size_ = 0;
};

}  // namespace sealift::python
