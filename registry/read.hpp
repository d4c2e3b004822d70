// The public functions that build a value from a message.
#pragma once

#include <optional>
#include <sealift/registry/input.hpp>
#include <sealift/registry/reader.hpp>

namespace sealift {
namespace core {

inline DecodeOptions decode_options(const ReadOptions& options) {
  return {options.registry ? options.registry : &registry(), options.verify, options.threads,
          options.max_bytes};
}

/// A part of a message, and the buffers that belong to it.
struct Selection {
  Value root;
  Table<u32> buffers;
  Table<u32> tensor_buffers;

  SEALIFT_COLD Selection(const Decoder& decoder, Value part) : root(part) {
    const Graph& graph = decoder.graph();
    if (root == graph.root()) {
      buffers = decoder.all_buffers();
      for (const TensorEntry& tensor : graph.tensors) {
        if (tensor.buffer != no_index) tensor_buffers.push_back(tensor.buffer);
      }
      return;
    }
    const Reach reach(graph, root);
    for (const Reach::Visit& visit : reach.visits()) {
      if (reach.buffer(visit) == no_index) continue;
      buffers.push_back(reach.buffer(visit));
      if (visit.edge.target.tag == Tag::tensor) tensor_buffers.push_back(reach.buffer(visit));
    }
  }
};

inline Value find_part(const Graph& graph, std::string_view name) {
  return name.empty() ? graph.root() : find_by_name(graph, graph.root(), name);
}

/// Loads the part's tensors, lets `build` walk it, and checks whatever that left unread.
SEALIFT_COLD void read_part(Decoder& decoder, const Selection& part, const ReadOptions& options,
                            FunctionRef<void(Reader&)> build) {
  Reader reader(decoder, part.root, options);
  const Graph& graph = decoder.graph();
  bool may_leave_host = !options.device.empty();
  for (const u32 buffer : part.tensor_buffers)
    may_leave_host |= graph.string(graph.buffers[buffer].device) != "cpu";
  if (may_leave_host) {
    reader.unplaced = part.tensor_buffers;
    decoder.read_stream_before_tensors();
  } else {
    decoder.finish_stream();
    decoder.load(part.tensor_buffers);
  }
  build(reader);
  decoder.verify(part.buffers);
}

SEALIFT_COLD void read_message(Source& source, const ReadOptions& options,
                               FunctionRef<void(Reader&)> build) {
  Decoder decoder(source, decode_options(options));
  decoder.open_neutral();
  const Selection part(decoder, find_part(decoder.graph(), options.at));
  read_part(decoder, part, options, build);
}

SEALIFT_COLD void read_file(const Path& path, const ReadOptions& options,
                            FunctionRef<void(Reader&)> build) {
  try {
    FileSource file(path.string().c_str(), options.mmap);
    read_message(file, options, build);
  } catch (...) {
    rethrow_as_error({"cannot load '", path.string(), "': "});
  }
}

template <class T>
auto building(std::optional<T>& result) {
  return [&result](Reader& reader) { result.emplace(reader.read<T>(reader.root())); };
}

}  // namespace core

/// Builds a `T` from a Message, contiguous bytes, a range of frames, a Descriptor or a
/// std::istream. A stream is left at the start of its next message.
///
/// The result is independent of `from`, with one exception: large tensors take over their frames
/// from a std::vector of Bytes, or of byte vectors, that is moved in.
template <class T, class From>
[[nodiscard]] T deserialize(From&& from, const ReadOptions& options = {}) {
  try {
    std::optional<T> result;
    core::read_message(*core::open_input(std::forward<From>(from)), options,
                       core::building(result));
    return *std::move(result);
  } catch (...) {
    core::rethrow_as_error({"cannot deserialize: "});
  }
}

/// Builds a `T` from the file at `path`.
template <class T>
[[nodiscard]] T load(const Path& path, const ReadOptions& options = {}) {
  std::optional<T> result;
  core::read_file(path, options, core::building(result));
  return *std::move(result);
}

}  // namespace sealift
