#pragma once

#include <sealift/registry/cuda/runtime.hpp>
#include <sealift/registry/host_tensor.hpp>
#include <sealift/registry/restorer.hpp>
#include <set>

namespace sealift {
namespace cuda {

/// A strided tensor in a GPU's memory or the host's, for programs without LibTorch. It is written
/// as a torch::Tensor is, so each can be read as the other.
struct Tensor {
  static constexpr int host = -1;

  std::string dtype;  ///< As torch names it, such as "float32".
  std::size_t item_size = 0;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In elements.
  /// Points to the start of the memory, and need not own it. Views of one storage stay views.
  std::shared_ptr<std::byte> storage;
  std::size_t offset = 0;  ///< In bytes.
  int device = host;
  /// Saving and restoring wait for the work that is queued here.
  cudaStream_t stream = nullptr;

  std::byte* data() const { return storage.get() + offset; }
};

}  // namespace cuda

namespace core {

/// The streams of the tensors in one call, each waited for once.
class CudaStreams {
 public:
  /// Null for a tensor on the host.
  Device* add(const cuda::Tensor& tensor) {
    if (tensor.device == cuda::Tensor::host) return nullptr;
    streams_.emplace(tensor.device, tensor.stream);
    return &linked_cuda().device(tensor.device);
  }

  void wait() {
    for (const auto& [ordinal, stream] : std::exchange(streams_, {}))
      wait_for_stream(ordinal, stream);
  }

 private:
  std::set<std::pair<int, cudaStream_t>> streams_;
};

struct CudaWrites final : Walk::State {
  explicit CudaWrites(Writer& /*writer*/) {}
  void advance() override { streams.wait(); }

  CudaStreams streams;
};

class CudaReads final : public Walk::State {
 public:
  explicit CudaReads(Reader& reader)
      : reader_(reader), graph_(reader.graph()), placement_(reader.devices, cuda_machine()) {}

  cuda::Tensor tensor(const TensorEntry& saved) {
    if (!reader_.unplaced.empty()) load(std::exchange(reader_.unplaced, {}));
    const int device = ordinal_of(placement_.of_tensor(graph_, saved));
    Block block;
    if (saved.buffer != no_index) {
      load({&saved.buffer, 1});
      block = device == cuda::Tensor::host ? reader_.decoder().block(saved.buffer)
                                           : blocks_.at(saved.buffer);
    }
    auto made = strided_on<cuda::Tensor>(graph_, saved, block);
    made.device = device;
    return made;
  }

  /// Plans to read into the target's own memory, or says why it can't be done.
  const char* plan(const TensorEntry& saved, const cuda::Tensor& target) {
    const auto like = strided_on<cuda::Tensor>(graph_, saved, {});
    if (like.dtype != target.dtype || like.item_size != target.item_size)
      return "has another dtype than in the message";
    if (like.shape != target.shape) return "has another shape than in the message";
    if (saved.buffer == no_index) return nullptr;
    const Footprint bytes(saved.offset, saved.item_size, graph_.shape(saved),
                          graph_.strides(saved));
    if (like.strides != target.strides || !bytes.loops.empty())
      return "has other strides than in the message, or gaps";
    // A view is restored by filling the whole buffer, which the target must then have too.
    const auto [place, is_new] =
        places_.try_emplace({target.data() - saved.offset, saved.buffer},
                            Place{streams_.add(target), {}, reader_.location()});
    place->second.parts.emplace_back(bytes.begin, bytes.end);
    return nullptr;
  }

  /// Reports the buffers that the target's tensors do not cover, and then reads the others.
  void advance() override {
    auto& restorer = reader_.state<Restorer>();
    Table<Decoder::Request> requests;
    for (auto& [where, place] : places_) {
      std::ranges::sort(place.parts);
      u64 covered = 0;
      for (const auto& [begin, end] : place.parts)
        covered = begin <= covered ? std::max(covered, end) : covered;
      if (covered == graph_.buffers[where.second].size) {
        requests.push_back({where.second, where.first, place.device});
      } else {
        restorer.mismatch(
            {"shares a storage in the message with tensors that are elsewhere in the target"},
            place.name);
      }
    }
    if (restorer.phase != Restorer::Phase::apply) return;
    streams_.wait();
    reader_.decoder().read(requests);
  }

 private:
  struct Place {
    Device* device;
    std::vector<std::pair<u64, u64>> parts;
    std::string name;
  };

  int ordinal_of(const DeviceName& place) const {
    if (place.type == "meta")
      reader_.fail(ErrorKind::invalid, {"only a torch::Tensor can be on the meta device"});
    return place.is_cpu() ? cuda::Tensor::host : place.index;
  }

  void load(Rows<u32> buffers) {
    Table<Decoder::Request> requests;
    Table<u32> on_host;
    for (const u32 buffer : buffers) {
      const int device = ordinal_of(placement_.of_buffer(graph_, buffer));
      if (device == cuda::Tensor::host) on_host.push_back(buffer);
      if (device == cuda::Tensor::host || blocks_.contains(buffer)) continue;
      const Block& block = blocks_[buffer] = allocate_on_cuda(device, graph_.buffers[buffer].size);
      requests.push_back({buffer, block.data, &linked_cuda().device(device)});
    }
    reader_.decoder().read(requests);
    reader_.decoder().load(on_host);
  }

  Reader& reader_;
  const Graph& graph_;
  Placement placement_;
  std::map<u32, Block> blocks_;
  std::map<std::pair<std::byte*, u32>, Place> places_;
  CudaStreams streams_;
};

template <>
struct Adapter<cuda::Tensor> {
  static Value write(Writer& writer, const cuda::Tensor& tensor) {
    Device* const device = writer.state<CudaWrites>().streams.add(tensor);
    return write_strided(writer, tensor, device ? text({"cuda:", tensor.device}) : "cpu", device);
  }

  static cuda::Tensor read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return {};
    return reader.state<CudaReads>().tensor(strided_entry(reader, value));
  }

  static void restore(Reader& reader, Value value, cuda::Tensor& target) {
    auto& restorer = reader.state<Restorer>();
    if (!target.storage) return restorer.replace(value, target);
    if (value.tag == Tag::none) return restorer.refuse_to_erase(value);
    if (restorer.phase != Restorer::Phase::match) return;
    const char* problem = reader.state<CudaReads>().plan(strided_entry(reader, value), target);
    if (problem) restorer.mismatch({problem});
  }
};

}  // namespace core
}  // namespace sealift
