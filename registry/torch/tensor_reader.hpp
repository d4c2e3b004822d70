#pragma once

#include <c10/core/CPUAllocator.h>

#include <sealift/pipeline/composite.hpp>
#include <sealift/registry/torch/tensor_writer.hpp>

namespace sealift::core {

/// A storage that owns `block`. Resizing it moves it to torch's own memory.
inline c10::DataPtr data_pointer(Block block) {
  using Owner = std::shared_ptr<const void>;
  return {block.data, new Owner(std::move(block.owner)),
          [](void* owner) { delete static_cast<Owner*>(owner); }, c10::kCPU};
}

/// The mode in which to make a parameter's gradient or optimizer state. Inference tensors could not
/// be updated by training.
inline bool inference_mode_for(const at::Tensor& parameter) {
  return c10::InferenceMode::is_enabled() && parameter.is_inference();
}

/// Builds the torch tensors of a message, and knows the object that stands for each.
class TensorReader final : public Walk::State {
 public:
  /// While one lives, new tensors go to its device, whatever the options say.
  class Destination : Pinned {
   public:
    Destination(TensorReader& tensors, c10::Device device)
        : tensors_(tensors), outer_(std::exchange(tensors.destination_, device)) {}
    ~Destination() { tensors_.destination_ = outer_; }

   private:
    TensorReader& tensors_;
    std::optional<c10::Device> outer_;
  };

  explicit TensorReader(Reader& reader)
      : reader_(reader), graph_(reader.graph()), placement_(reader.state<TorchPlacement>().rules) {}

  const TensorEntry& entry(Value value) const {
    if (value.tag != Tag::tensor) reader_.fail_found("a tensor", value);
    return graph_.tensors[value.word];
  }

  /// The object that stands for a saved tensor, or null.
  const at::Tensor* find(Value value) { return bound_.find(value.word); }
  void bind(Value value, at::Tensor tensor) { bound_.add(value.word, std::move(tensor)); }

  c10::ScalarType dtype(const TensorEntry& saved) {
    u32 known = dtypes_[u64{saved.dtype} + 1];
    if (known == no_index) {
      known = static_cast<u32>(dtype_named(reader_, graph_.string(saved.dtype)));
      dtypes_[u64{saved.dtype} + 1] = known;
    }
    const auto found = static_cast<c10::ScalarType>(known);
    const bool composite = (saved.flags & TensorEntry::composite) != 0;
    if (c10::elementSize(found) != saved.item_size || (c10::isQIntType(found) && !composite)) {
      reader_.fail(ErrorKind::damaged,
                   {"the tensor is malformed: its dtype doesn't fit its layout"});
    }
    return found;
  }

  c10::IntArrayRef shape(const TensorEntry& saved) const {
    return {graph_.shape(saved).data(), saved.rank};
  }
  c10::IntArrayRef strides(const TensorEntry& saved) const {
    return {graph_.strides(saved).data(), saved.rank};
  }

  /// A new object with the saved values, and nothing of autograd.
  SEALIFT_OUTLINE at::Tensor values(const TensorEntry& saved) {
    if ((saved.flags & TensorEntry::composite) != 0) {
      return with_torch(reader_, [&] { return assemble(saved); });
    }
    const c10::ScalarType type = dtype(saved);
    at::Tensor tensor = saved.buffer == no_index
                            ? at::empty_strided(shape(saved), strides(saved),
                                                at::dtype(type).device(place_of(saved)))
                            : view_of_storage(storage(saved.buffer), type,
                                              static_cast<i64>(saved.offset / saved.item_size),
                                              shape(saved), strides(saved));
    if ((saved.flags & TensorEntry::conjugate) != 0) tensor._set_conj(true);
    if ((saved.flags & TensorEntry::negative) != 0) tensor._set_neg(true);
    return tensor;
  }

  /// For comparing or copying. A buffer that is on a device already is used where it is.
  at::Tensor values_on_host(const TensorEntry& saved) {
    const Destination host(*this, c10::kCPU);
    return values(saved);
  }

  Value saved_grad(const TensorEntry& saved) const {
    return saved.extras == no_index ? Value{} : graph_.field(graph_.nodes[saved.extras], "grad");
  }

  /// Undefined if none was saved.
  at::Tensor grad(const TensorEntry& saved) {
    if (saved.extras == no_index) return {};
    const Walk::Step step(reader_, "grad");
    const Value value = saved_grad(saved);
    if (value.tag == Tag::tensor && shape(graph_.tensors[value.word]) != shape(saved)) {
      reader_.fail(ErrorKind::mismatch, {"the gradient's shape differs from its tensor's"});
    }
    return reader_.read<at::Tensor>(value);
  }

  /// Gives `tensor` the saved requires_grad and gradient.
  void read_autograd(const TensorEntry& saved, const at::Tensor& tensor) {
    const bool requires_grad = (saved.flags & TensorEntry::requires_grad) != 0;
    if (tensor.requires_grad() != requires_grad) {
      with_torch(reader_, [&] { tensor.set_requires_grad(requires_grad); });
    }
    if (saved.extras != no_index) tensor.mutable_grad() = grad(saved);
  }

  /// Whether the saved buffer is, byte for byte, what the target's whole storage should hold.
  bool is_direct(const TensorEntry& saved, const at::Tensor& target) const {
    const u64 size = graph_.buffers[saved.buffer].size;
    const u32 lazy = saved.flags & (TensorEntry::conjugate | TensorEntry::negative);
    return (target.is_cpu() || Accelerators::can_reach(target.device())) && lazy == 0 &&
           !target.is_conj() && !target.is_neg() && target.is_non_overlapping_and_dense() &&
           target.strides() == strides(saved) && target.nbytes() == size &&
           target.storage().nbytes() == size;
  }

  /// Whether reading into the memory of `old` gives just what values() would.
  bool can_reuse(const TensorEntry& saved, const at::Tensor& old) {
    return saved.buffer != no_index && is_private(saved.buffer) && old.defined() &&
           old.layout() == c10::kStrided && !old.is_nested() && !old._is_zerotensor() &&
           old.scalar_type() == dtype(saved) && old.sizes() == shape(saved) &&
           old.device() == place_of(saved) && is_direct(saved, old) && old.storage().unique() &&
           old.storage().resizable();
  }

  /// Drops the buffers that were read ahead, since a constructor is filling memory of its own that
  /// can take their values.
  void make_room() {
    if (std::exchange(has_made_room_, true)) return;
    for (u32 i = 0; i < graph_.buffers.size(); ++i) {
      if (graph_.buffers[i].size >= large_buffer && is_private(i)) release(i);
    }
  }

  /// Gives a tensor that a constructor made the saved values.
  void fill(const TensorEntry& saved, const at::Tensor& target) {
    if (has_made_room_ && target.is_cpu() && can_reuse(saved, target)) {
      return reader_.decoder().read(saved.buffer,
                                    static_cast<std::byte*>(target.mutable_data_ptr()));
    }
    const at::Tensor loaded = values(saved);
    with_torch(reader_, [&] {
      if (!loaded.is_floating_point() && !loaded.is_complex()) target.set_requires_grad(false);
      target.set_data(loaded);
    });
  }

  /// Lets a buffer's memory go once the tensors built on it do.
  void release(u32 buffer) {
    if (c10::Storage* known = storages_.find(buffer)) *known = {};
    reader_.decoder().release(buffer);
  }

  /// A request to fill all of `storage`, for read().
  Decoder::Request request(u32 buffer, const c10::Storage& storage) {
    return {buffer, static_cast<std::byte*>(storage.mutable_data()),
            accelerators_.reach(storage.device())};
  }

  void read(Rows<Decoder::Request> requests) {
    // Kernels that are still queued may use the memory, even if it has just been allocated.
    accelerators_.wait_for_current_streams();
    reader_.decoder().read(requests);
  }

  bool has_storage(u32 buffer) {
    const c10::Storage* known = storages_.find(buffer);
    return known && *known;
  }

 private:
  /// Whether one tensor alone views the buffer, and has yet to be copied out of the message.
  bool is_private(u32 buffer) {
    if (views_.empty()) {
      views_.resize(graph_.buffers.size());
      for (const TensorEntry& saved : graph_.tensors) {
        if (saved.buffer != no_index) ++views_[saved.buffer];
      }
    }
    const Decoder& decoder = reader_.decoder();
    return views_[buffer] == 1 && !has_storage(buffer) && !decoder.is_stream() &&
           !decoder.can_adopt(buffer);
  }

  c10::Storage storage(u32 buffer) {
    if (!reader_.unplaced.empty()) load_all(std::exchange(reader_.unplaced, {}));
    if (has_storage(buffer)) return *storages_.find(buffer);
    const c10::Device device = place_of(buffer);
    if (Accelerators::can_reach(device)) {
      load_all({&buffer, 1});
      return *storages_.find(buffer);
    }
    const u64 size = graph_.buffers[buffer].size;
    const c10::Storage made(c10::Storage::use_byte_size_t(), size,
                            data_pointer(reader_.decoder().block(buffer)), c10::GetCPUAllocator(),
                            true);
    if (device.is_cpu()) return storages_.add(buffer, made);
    reader_.decoder().release(buffer);
    return storages_.add(
        buffer, allocating([&] {
          return view_of_storage(made, c10::kByte, 0, static_cast<i64>(size), 1).to(device);
        }));
  }

  /// In one pass, but for the buffers that must go through torch's own copy.
  void load_all(Rows<u32> buffers) {
    Table<Decoder::Request> requests;
    Table<u32> on_host;
    for (const u32 buffer : buffers) {
      const c10::Device device = place_of(buffer);
      if (device.is_cpu()) on_host.push_back(buffer);
      if (!Accelerators::can_reach(device) || has_storage(buffer)) continue;
      const auto size = static_cast<i64>(graph_.buffers[buffer].size);
      const c10::Storage made =
          allocating([&] { return at::empty({size}, at::dtype(c10::kByte).device(device)); });
      requests.push_back(request(buffer, storages_.add(buffer, made)));
    }
    read(requests);
    reader_.decoder().load(on_host);
  }

  static c10::Storage allocating(FunctionRef<at::Tensor()> make) {
    try {
      return make().storage();
    } catch (const c10::OutOfMemoryError& error) {
      fail(ErrorKind::limit, {std::string_view(error.what_without_backtrace())});
    }
  }

  c10::Device place_of(u32 buffer) {
    return destination_ ? *destination_ : to_torch(placement_.of_buffer(graph_, buffer));
  }

  c10::Device place_of(const TensorEntry& saved) {
    if ((saved.flags & TensorEntry::meta) != 0) return c10::kMeta;
    return destination_ ? *destination_ : to_torch(placement_.of_tensor(graph_, saved));
  }

  at::Tensor assemble(const TensorEntry& saved) {
    charge_parts(graph_, saved, reader_.decoder().budget());
    const at::NoGradGuard no_grad;
    RecordReader parts(reader_, saved.extras == no_index ? Value{} : Value{Tag::node, saved.extras},
                       "a tensor's parts");
    const auto layout = parts.read<std::string>("layout");
    at::Tensor tensor = assemble(saved, layout, parts);
    if (tensor.scalar_type() != dtype(saved) ||
        (!tensor.is_nested() && tensor.sizes() != shape(saved))) {
      reader_.fail(ErrorKind::damaged,
                   {"the tensor is malformed: its parts have another shape or dtype"});
    }
    return tensor;
  }

  at::Tensor assemble(const TensorEntry& saved, const std::string& layout, RecordReader& parts) {
    if (layout == "nested") {
      const auto components = parts.read<std::vector<at::Tensor>>("components");
      return at::_nested_tensor_from_tensor_list(components, dtype(saved));
    }
    const auto data = parts.read<at::Tensor>("values");
    if (layout == "mkldnn") return data.cpu().to_mkldnn();
    if (layout == "quantized") return quantize(saved, data, parts);
    // Unchecked indices would let later operations write outside the tensor. They are copied,
    // or a write to another tensor on the same memory could undo the check.
    if (layout == "sparse_coo") {
      const auto indices = parts.read<at::Tensor>("indices").clone();
      const bool coalesced = parts.read<bool>("coalesced");
      if (!data.is_meta())
        at::_validate_sparse_coo_tensor_args(indices, data, shape(saved), coalesced);
      return at::_sparse_coo_tensor_with_dims_and_tensors(
          indices.size(0), data.dim() - 1, shape(saved), indices, data,
          data.options().layout(c10::kSparse), coalesced);
    }
    for (const auto& [kind, name] : compressed_layouts) {
      if (name != layout) continue;
      const auto compressed = parts.read<at::Tensor>("compressed_indices").clone();
      const auto plain = parts.read<at::Tensor>("plain_indices").clone();
      // torch would check the indices as if an empty block had one row or column.
      if (layout.starts_with("sparse_b") &&
          data.size(plain.dim()) * data.size(plain.dim() + 1) == 0)
        reader_.fail(ErrorKind::damaged, {"the tensor is malformed: its blocks are empty"});
      // On a GPU the check is a kernel's assertion, whose failure breaks the device for good.
      const auto host = [](const at::Tensor& part) { return part.is_meta() ? part : part.cpu(); };
      at::_validate_sparse_compressed_tensor_args(host(compressed), host(plain), host(data),
                                                  shape(saved), kind);
      return at::_sparse_compressed_tensor_unsafe(compressed, plain, data, shape(saved),
                                                  data.options().layout(kind));
    }
    reader_.fail(ErrorKind::unsupported, {"the tensor layout '", layout, "' is not supported"});
  }

  at::Tensor quantize(const TensorEntry& saved, const at::Tensor& data, RecordReader& parts) {
    const c10::ScalarType type = dtype(saved);
    const i64 per_byte = elements_per_byte(type);
    const i64 count = c10::multiply_integers(shape(saved));
    const bool fits = per_byte == 1 ? data.sizes() == shape(saved)
                                    : data.is_contiguous() && data.numel() * per_byte >= count;
    if (!c10::isQIntType(type) || data.is_meta() || data.layout() != c10::kStrided ||
        data.scalar_type() != c10::toUnderlying(type) || !fits) {
      reader_.fail(ErrorKind::damaged, {"the quantized tensor is malformed"});
    }
    at::Tensor tensor;
    if (Value scale; parts.take("scale", scale)) {
      tensor =
          at::_empty_affine_quantized({0}, data.options().dtype(type), reader_.read<double>(scale),
                                      parts.read<i64>("zero_point"));
    } else {
      const auto scales = parts.read<at::Tensor>("scales");
      const auto zero_points = parts.read<at::Tensor>("zero_points");
      const auto axis = parts.read<i64>("axis");
      if (axis < 0 || axis >= saved.rank || scales.numel() != zero_points.numel() ||
          scales.numel() != shape(saved)[static_cast<std::size_t>(axis)]) {
        reader_.fail(ErrorKind::damaged, {"the quantized tensor needs one scale for each channel"});
      }
      tensor = at::_empty_per_channel_affine_quantized({0}, scales, zero_points, axis,
                                                       data.options().dtype(type));
    }
    c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    impl.set_storage_keep_dtype(data.storage());
    per_byte == 1 ? impl.set_sizes_and_strides(data.sizes(), data.strides())
                  : impl.set_sizes_contiguous(shape(saved));
    impl.set_storage_offset(data.storage_offset());
    return tensor;
  }

  Reader& reader_;
  const Graph& graph_;
  Placement& placement_;
  std::optional<c10::Device> destination_;
  Accelerators accelerators_;
  IndexMap dtypes_;
  Memo<at::Tensor> bound_;
  Memo<c10::Storage> storages_;
  std::vector<u32> views_;  ///< For each buffer.
  bool has_made_room_ = false;
};

}  // namespace sealift::core
