#pragma once

#include <sealift/graph/tensor_set.hpp>
#include <sealift/registry/reader.hpp>
#include <sealift/registry/writer.hpp>
#include <string>
#include <vector>

namespace sealift {

/// A strided tensor in host memory, for programs without LibTorch. It is written as a
/// torch::Tensor is, so each can be read as the other.
struct HostTensor {
  std::string dtype;  ///< As torch names it, such as "float32".
  std::size_t item_size = 0;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In elements.
  /// Points to the start of the memory, and owns it. Views of one storage stay views.
  std::shared_ptr<std::byte> storage;
  std::size_t offset = 0;  ///< In bytes.

  std::byte* data() const { return storage.get() + offset; }
};

namespace core {

/// The tensors of one message, from whichever adapters.
struct WrittenTensors final : Walk::State {
  explicit WrittenTensors(Writer& writer) : set(writer.builder()) {}
  void advance() override { set.finish(); }

  TensorSet set;
};

/// For HostTensor, and any type with its members.
template <class Tensor>
Value write_strided(Writer& writer, const Tensor& tensor, std::string_view device,
                    Device* accelerator) {
  if (tensor.dtype.empty()) return {};
  if (tensor.item_size == 0 || tensor.item_size > 0xFFFF || tensor.offset % tensor.item_size != 0) {
    writer.fail(ErrorKind::invalid,
                {"a tensor needs an item_size from 1 to 65535 that divides its offset"});
  }
  Builder& builder = writer.builder();
  // A pointer that owns nothing cannot keep a borrowed frame valid.
  const u32 owner = tensor.storage.use_count() == 0 ? no_index : builder.keep(tensor.storage);
  return {Tag::tensor,
          writer.state<WrittenTensors>().set.add({tensor.storage.get(),
                                                  tensor.offset,
                                                  {tensor.shape.data(), tensor.shape.size()},
                                                  {tensor.strides.data(), tensor.strides.size()},
                                                  builder.intern(tensor.dtype),
                                                  builder.intern(device),
                                                  0,
                                                  static_cast<u16>(tensor.item_size),
                                                  owner,
                                                  accelerator})};
}

inline const TensorEntry& strided_entry(Reader& reader, Value value) {
  if (value.tag != Tag::tensor) reader.fail_found("a tensor", value);
  const TensorEntry& entry = reader.graph().tensors[value.word];
  if ((entry.flags & ~(TensorEntry::requires_grad | TensorEntry::parameter)) != 0) {
    reader.fail(ErrorKind::unsupported, {"a sparse, quantized, nested, meta, conjugated or "
                                         "negated tensor can only be read as a torch::Tensor"});
  }
  reader.spend(entry.rank);
  reader.decoder().budget().charge(reader.graph().string(entry.dtype).size() +
                                   2 * sizeof(i64) * entry.rank);
  return entry;
}

template <class Tensor>
Tensor strided_on(const Graph& graph, const TensorEntry& entry, const Block& block) {
  return {std::string(graph.string(entry.dtype)),
          entry.item_size,
          {graph.shape(entry).begin(), graph.shape(entry).end()},
          {graph.strides(entry).begin(), graph.strides(entry).end()},
          {block.owner, block.data},
          block.data ? entry.offset : 0};
}

template <>
struct Adapter<HostTensor> {
  static Value write(Writer& writer, const HostTensor& tensor) {
    return write_strided(writer, tensor, "cpu", nullptr);
  }

  static HostTensor read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return {};
    const TensorEntry& entry = strided_entry(reader, value);
    const Block block = entry.buffer == no_index ? Block{} : reader.decoder().block(entry.buffer);
    return strided_on<HostTensor>(reader.graph(), entry, block);
  }
};

}  // namespace core
}  // namespace sealift
