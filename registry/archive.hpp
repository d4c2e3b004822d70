#pragma once

#include <sealift/registry/host_tensor.hpp>
#include <sealift/registry/restore.hpp>
#include <sealift/safetensors/open.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace sealift {

template <class Target>
  requires true
struct core::RestoreInput<Target> {
  static std::unique_ptr<Source> open(const Path& path, const ReadOptions& options) {
    return open_weights(path.string(), options.mmap, options.at);
  }
  static std::unique_ptr<Source> open(std::unique_ptr<Source> source, const ReadOptions& options) {
    return open_weights(std::move(source), options.at);
  }
};

struct TensorInfo {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;
};

/// An open file whose tensors can be listed and read one by one, without its classes and without
/// reading the rest. It may be a safetensors file. For one thread at a time.
class Archive : core::Pinned {
 public:
  explicit Archive(const Path& path, const ReadOptions& options = {}) try
      : path_(path),
        options_(options),
        file_(core::open_weights(path.string(), options.mmap, options.at)),
        decoder_(*file_, core::decode_options(options)) {
    decoder_.open_neutral();
    decoder_.finish_stream();
    root_ = core::find_part(decoder_.graph(), options.at);
    const core::Graph& graph = decoder_.graph();
    core::walk_names(graph, root_, core::Follow::state,
                     [&](std::string_view name, core::Value value) {
                       if (value.tag != core::Tag::tensor) return value.tag == core::Tag::node;
                       const core::TensorEntry& tensor = graph.tensors[value.word];
                       const auto shape = graph.shape(tensor);
                       decoder_.budget().charge(2 * name.size() + shape.size_bytes() +
                                                graph.string(tensor.dtype).size());
                       tensors_.push_back({std::string(name),
                                           std::string(graph.string(tensor.dtype)),
                                           {shape.begin(), shape.end()}});
                       by_name_.emplace(name, value);
                       return false;
                     });
  } catch (...) {
    core::rethrow_as_error({"cannot open '", path.string(), "': "});
  }

  /// Every tensor under each of its names, in the message's order.
  const std::vector<TensorInfo>& tensors() const { return tensors_; }

  /// Builds a `T` from the tensor, or any other part, with that dotted name.
  template <class T>
  [[nodiscard]] T read(const std::string& name) {
    try {
      const auto known = by_name_.find(name);
      const core::Selection part(decoder_, known != by_name_.end()
                                               ? known->second
                                               : core::find_by_name(decoder_.graph(), root_, name));
      const Forget forget{decoder_, part, decoder_.budget()};
      std::optional<T> result;
      core::read_part(decoder_, part, options_, core::building(result));
      return *std::move(result);
    } catch (...) {
      core::rethrow_as_error({"cannot read '", name, "' from '", path_.string(), "': "});
    }
  }

 private:
  /// Makes each read a load of its own, with its own memory and budget.
  struct Forget {
    core::Decoder& decoder;
    const core::Selection& part;
    core::Budget budget;

    ~Forget() {
      for (const core::u32 buffer : part.buffers) decoder.release(buffer);
      decoder.budget() = budget;
    }
  };

  Path path_;
  ReadOptions options_;
  std::unique_ptr<core::Source> file_;
  core::Decoder decoder_;
  core::Value root_;
  std::vector<TensorInfo> tensors_;
  std::unordered_map<std::string, core::Value> by_name_;
};

}  // namespace sealift
