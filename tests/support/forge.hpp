// Makes messages that no writer would, with hashes that hold.
#pragma once

#include <algorithm>
#include <functional>
#include <sealift/pipeline/decoder.hpp>
#include <sealift/pipeline/encoder.hpp>
#include <string>
#include <vector>

namespace forge {

using namespace sealift::core;

template <class Row>
std::string raw(const Row& row) {
  return {reinterpret_cast<const char*>(&row), sizeof row};
}

inline u64 hash_of(std::string_view bytes) {
  return hash(bytes.data(), bytes.size());
}

inline std::string manifest_of(const Graph& graph) {
  const Manifest manifest(graph);
  std::string bytes(manifest.size(), '\0');
  manifest.fill(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

/// A message whose manifest and buffers are one stored chunk each, whatever the manifest claims.
inline std::string message_of(const std::string& manifest, std::vector<std::string> chunks,
                              std::string_view codec = no_codec) {
  std::string message = raw(make_preamble(manifest.size(), codec, true));
  std::string index;
  chunks.insert(chunks.begin(), manifest);
  for (const std::string& chunk : chunks) {
    const std::string header = raw(ChunkHeader{hash_of(chunk), chunk.size()});
    if (codec != no_codec || index.empty()) message += header;
    message += chunk;
    if (codec == no_codec) message.resize(round_up(message.size(), alignment));
    index += header;
  }
  return message + index + raw(hash_of(index));
}

inline std::string message_of(const std::function<Value(Builder&)>& build,
                              std::string_view codec = no_codec) {
  Builder builder;
  builder.set_root(build(builder));
  Encoder encoder(builder, {.codec = codec});
  std::string message(encoder.size_bound(), '\0');
  message.resize(encoder.write(reinterpret_cast<std::byte*>(message.data())));
  return message;
}

/// A list that holds the list below it twice, so that `leaf` has 2^levels names.
inline Value doubled(Builder& builder, Value leaf, int levels) {
  for (int level = 0; level < levels; ++level) {
    const auto list = builder.open();
    builder.push(leaf);
    builder.push(leaf);
    leaf = builder.close(list, Kind::list);
  }
  return leaf;
}

}  // namespace forge
