#pragma once

#include <ATen/ATen.h>

#include <sealift/registry/host_tensor.hpp>
#include <sealift/registry/torch/adapters.hpp>
#include <sealift/registry/torch/devices.hpp>

namespace sealift::core {

struct LayoutName {
  c10::Layout layout;
  std::string_view name;
};

inline constexpr LayoutName compressed_layouts[] = {{c10::kSparseCsr, "sparse_csr"},
                                                    {c10::kSparseCsc, "sparse_csc"},
                                                    {c10::kSparseBsr, "sparse_bsr"},
                                                    {c10::kSparseBsc, "sparse_bsc"}};

/// A tensor of any dtype on `storage`, without the dispatcher's cost.
inline at::Tensor view_of_storage(c10::Storage storage, c10::ScalarType dtype, i64 offset,
                                  c10::IntArrayRef shape, c10::IntArrayRef strides) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, c10::kStrided, storage.device()));
  auto impl = c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys,
                                                   c10::scalarTypeToTypeMeta(dtype));
  impl->set_sizes_and_strides(shape, strides, offset);
  return at::Tensor(std::move(impl));
}

/// Quantized dtypes that put several elements in a byte.
inline int elements_per_byte(c10::ScalarType dtype) {
  return dtype == c10::kQUInt4x2 ? 2 : dtype == c10::kQUInt2x4 ? 4 : 1;
}

/// Writes each torch tensor of a message once.
class TensorWriter final : public Walk::State {
 public:
  explicit TensorWriter(Writer& writer)
      : writer_(writer),
        builder_(writer.builder()),
        tensors_(writer.state<WrittenTensors>().set),
        cpu_(builder_.intern("cpu")) {
    builder_.note("torch", TORCH_VERSION);
  }

  /// Last, since taking a tensor apart may queue kernels too.
  void advance() override { accelerators_.wait_for_current_streams(); }

  SEALIFT_OUTLINE Value write(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    if (const Written* known = written_.find(tensor.unsafeGetTensorImpl())) return known->value;
    const bool composite =
        tensor.layout() != c10::kStrided || tensor.is_quantized() || tensor.is_nested();
    const Value value{Tag::tensor, composite ? add_composite(tensor) : add_strided(tensor)};
    written_.add(tensor.unsafeGetTensorImpl(), {value, tensor});

    // Asking a tensor that is not a leaf for its gradient prints a warning.
    const bool has_grad = (tensor.is_leaf() || tensor.retains_grad()) && tensor.grad().defined();
    if (composite || has_grad) {
      RecordWriter extras(writer_);
      const at::NoGradGuard no_grad;
      const Writer::Transient transient(writer_);
      if (composite) add_parts(extras, tensor);
      if (!composite && tensor.numel() == 0 && !tensor.is_cpu())
        extras.add("device", tensor.device());
      if (has_grad) extras.add("grad", tensor.grad());
      const u32 node = extras.close({}).index();
      builder_.tensor(value.index()).extras = node;
    }
    return value;
  }

 private:
  struct Written {
    Value value;
    at::Tensor tensor;  ///< Keeps a temporary's address from being reused.
  };

  TensorSource describe(const at::Tensor& tensor) {
    TensorSource source;
    u32& dtype = dtypes_[static_cast<u64>(tensor.scalar_type()) + 1];
    if (dtype == no_index) dtype = builder_.intern(dtype_name(tensor.scalar_type()));
    source.dtype = dtype;
    source.item_size = static_cast<u16>(tensor.element_size());
    source.device = tensor.is_cpu() ? cpu_ : builder_.intern(tensor.device().str());
    if (tensor.requires_grad()) source.flags |= TensorEntry::requires_grad;
    return source;
  }

  u32 add_strided(const at::Tensor& tensor) {
    TensorSource source = describe(tensor);
    if (tensor.is_conj()) source.flags |= TensorEntry::conjugate;
    if (tensor.is_neg()) source.flags |= TensorEntry::negative;
    if (tensor.is_meta()) source.flags |= TensorEntry::meta;
    const at::Tensor real = tensor._is_zerotensor() ? at::zeros_like(tensor.detach()) : tensor;
    source.shape = {real.sizes().data(), real.sizes().size()};
    source.strides = {real.strides().data(), real.strides().size()};
    if (!real.is_meta() && real.numel() != 0) {
      source.accelerator = accelerators_.reach(real.device());
      const bool is_reachable = real.is_cpu() || source.accelerator;
      auto storage =
          std::make_shared<c10::Storage>(is_reachable ? real.storage() : host_copy(real));
      if (at::detail::computeStorageNbytes(real.sizes(), real.strides(), source.item_size,
                                           static_cast<std::size_t>(real.storage_offset())) >
          storage->nbytes()) {
        writer_.fail(ErrorKind::invalid, {"the tensor's storage was freed or shrunk"});
      }
      source.storage = static_cast<const std::byte*>(storage->data());
      source.offset = static_cast<u64>(real.storage_offset()) * source.item_size;
      source.owner = builder_.keep(std::move(storage));
    }
    return tensors_.add(source);
  }

  /// One copy for each storage, so that its views stay views.
  c10::Storage host_copy(const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    if (const auto* known = host_copies_.find(storage.unsafeGetStorageImpl())) return *known;
    const at::Tensor bytes =
        view_of_storage(storage, c10::kByte, 0, static_cast<i64>(storage.nbytes()), 1);
    return host_copies_.add(storage.unsafeGetStorageImpl(), bytes.cpu().storage());
  }

  u32 add_composite(const at::Tensor& tensor) {
    TensorSource source = describe(tensor);
    source.flags |= TensorEntry::composite;
    const std::vector<i64> shape = tensor.is_nested() ? std::vector<i64>() : tensor.sizes().vec();
    const std::vector<i64> strides(shape.size());
    source.shape = {shape.data(), shape.size()};
    source.strides = {strides.data(), strides.size()};
    return tensors_.add(source);
  }

  void add_parts(RecordWriter& parts, const at::Tensor& original) {
    const at::Tensor tensor = original.is_quantized() ? original : original.detach();
    const auto layout = [&](std::string_view name) { parts.add("layout", name); };
    if (tensor.is_nested()) {
      layout("nested");
      return parts.add("components", tensor.unbind());
    }
    if (tensor.is_quantized()) {
      layout("quantized");
      return add_quantized_parts(parts, tensor);
    }
    if (tensor.is_sparse()) {
      layout("sparse_coo");
      parts.add("indices", tensor._indices());
      parts.add("values", tensor._values());
      return parts.add("coalesced", tensor.is_coalesced());
    }
    if (tensor.is_mkldnn()) {
      layout("mkldnn");
      return parts.add("values", tensor.to_dense());
    }
    for (const auto& [kind, name] : compressed_layouts) {
      if (kind != tensor.layout()) continue;
      const bool by_rows = kind == c10::kSparseCsr || kind == c10::kSparseBsr;
      layout(name);
      parts.add("compressed_indices", by_rows ? tensor.crow_indices() : tensor.ccol_indices());
      parts.add("plain_indices", by_rows ? tensor.col_indices() : tensor.row_indices());
      return parts.add("values", tensor.values());
    }
    writer_.fail(ErrorKind::unsupported,
                 {"the layout ", c10::str(tensor.layout()), " is not supported"});
  }

  void add_quantized_parts(RecordWriter& parts, const at::Tensor& tensor) {
    const c10::ScalarType dtype = tensor.scalar_type();
    parts.add("values",
              elements_per_byte(dtype) != 1
                  ? tensor.int_repr()
                  : view_of_storage(tensor.storage(), c10::toUnderlying(dtype),
                                    tensor.storage_offset(), tensor.sizes(), tensor.strides()));
    if (tensor.qscheme() == c10::kPerTensorAffine) {
      parts.add("scale", tensor.q_scale());
      parts.add("zero_point", tensor.q_zero_point());
    } else {
      parts.add("scales", tensor.q_per_channel_scales());
      parts.add("zero_points", tensor.q_per_channel_zero_points());
      parts.add("axis", tensor.q_per_channel_axis());
    }
  }

  Writer& writer_;
  Builder& builder_;
  TensorSet& tensors_;
  u32 cpu_;
  Accelerators accelerators_;
  IndexMap dtypes_;
  Memo<Written> written_;
  Memo<c10::Storage> host_copies_;
};

}  // namespace sealift::core
