#pragma once

#include <sealift/error.hpp>
#include <sealift/graph/graph.hpp>

namespace sealift::core {

inline bool in_range(u64 first, u64 count, u64 size) {
  return first <= size && count <= size - first;
}

inline bool has_valid_children(const Graph& graph, const Node& node) {
  const u32 field_count = graph.types[node.type].field_count;
  const auto child_is = [&](u32 i, Tag tag) { return graph.tags[node.first + i] == tag; };
  if (field_count != 0 && field_count != node.count) return false;
  switch (node.kind) {
    case Kind::dict:
      return node.count % 2 == 0;
    case Kind::record:
    case Kind::module:
    case Kind::optimizer:
    case Kind::scheduler:
      return node.count == field_count;
    case Kind::object:
      return node.count != 0;
    case Kind::box:
    case Kind::big_integer:
      return node.count == 1;
    case Kind::variant:
      return node.count == 2 && child_is(1, Tag::integer);
    case Kind::text:
      return node.count == 1 && child_is(0, Tag::buffer);
    case Kind::packed: {
      if (node.count != 3 || !child_is(1, Tag::integer) || !child_is(2, Tag::buffer)) return false;
      const u64 row_size = graph.child(node, 1).word;
      return row_size != 0 && row_size <= no_index &&
             graph.buffers[graph.child(node, 2).word].size % row_size == 0;
    }
    default:
      return true;
  }
}

/// True if every element of the tensor lies inside its buffer.
inline bool has_valid_view(const Graph& graph, const TensorEntry& tensor) {
  i64 elements = 1;
  i64 last = 0;
  bool empty = false;
  for (u32 i = 0; i < tensor.rank; ++i) {
    const i64 size = graph.shape(tensor)[i];
    const i64 stride = graph.strides(tensor)[i];
    i64 reach = 0;
    if (size < 0 || stride < 0) return false;
    empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(elements, size, &elements) ||
                      __builtin_mul_overflow(size - 1, stride, &reach) ||
                      __builtin_add_overflow(last, reach, &last))) {
      return false;
    }
  }
  if (tensor.buffer == no_index) {
    return empty || (tensor.flags & (TensorEntry::meta | TensorEntry::composite)) != 0;
  }
  if (tensor.buffer >= graph.buffers.size() || tensor.offset % tensor.item_size != 0) return false;
  const u64 size = graph.buffers[tensor.buffer].size;
  return tensor.offset <= size &&
         static_cast<u64>(last) < (size - tensor.offset) / tensor.item_size;
}

/// Checks every index and range, so that no other code has to.
SEALIFT_OUTLINE void validate(const Graph& graph) {
  const auto require = [](bool holds, const char* what) {
    if (!holds) fail(ErrorKind::damaged, {"the manifest is malformed: it has a bad ", what});
  };
  require(!graph.tags.empty() && graph.tags.size() == graph.words.size(), "value table");
  require(!graph.string_bounds.empty(), "string table");
  const u64 strings = graph.string_bounds.size() - 1;
  u32 previous = 0;
  for (const u32 bound : graph.string_bounds) {
    require(previous <= bound && bound <= graph.characters.size(), "string");
    previous = bound;
  }
  for (const u32 field : graph.fields) require(field < strings, "field");
  for (const Note& note : graph.notes) require(note.key < strings && note.value < strings, "note");
  for (const Type& type : graph.types) {
    require(
        type.name < strings && in_range(type.first_field, type.field_count, graph.fields.size()),
        "type");
  }
  for (const BufferEntry& buffer : graph.buffers) {
    require(buffer.device < strings && buffer.dtype < strings, "buffer");
  }
  constexpr u64 any = ~u64{0};
  const u64 ends[] = {1,
                      2,
                      any,
                      any,
                      any,
                      u64{1} << 32,
                      strings,
                      strings,
                      graph.nodes.size(),
                      graph.tensors.size(),
                      graph.buffers.size(),
                      any};
  for (std::size_t i = 0; i < graph.tags.size(); ++i) {
    const auto tag = static_cast<u8>(graph.tags[i]);
    require(graph.tags[i] <= Tag::column && (graph.words[i] < ends[tag] || ends[tag] == any),
            "value");
  }
  u64 children = 0;
  for (const Node& node : graph.nodes) {
    children += node.count;  // Bounded, so that visiting each node once takes linear time.
    require(node.type < graph.types.size() && children < graph.tags.size() &&
                in_range(node.first, node.count, graph.tags.size()) &&
                has_valid_children(graph, node),
            "node");
  }
  u64 dims = 0;
  for (const TensorEntry& tensor : graph.tensors) {
    dims += 2 * u64{tensor.rank};
    require(tensor.dtype < strings && tensor.item_size != 0 && dims <= graph.dims.size() &&
                (tensor.flags & ~TensorEntry::known_flags) == 0 &&
                (tensor.extras == no_index || tensor.extras < graph.nodes.size()) &&
                in_range(tensor.first_dim, 2 * u64{tensor.rank}, graph.dims.size()) &&
                has_valid_view(graph, tensor),
            "tensor");
  }
}

}  // namespace sealift::core
