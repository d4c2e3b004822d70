// The language-neutral form of every value. docs/format.md specifies these tables.
#pragma once

#include <sealift/base/common.hpp>
#include <string_view>

namespace sealift::core {

/// Values may nest this deep, so that no reader or writer can overflow its stack.
inline constexpr u32 max_depth = 1000;

/// Says what the 64-bit word of a value holds.
enum class Tag : u8 {
  none,
  boolean,
  integer,
  unsigned_integer,
  float64,
  float32,
  string,
  bytes,
  node,
  tensor,
  buffer,
  column,
};

struct Value {
  Tag tag = Tag::none;
  u64 word = 0;

  u32 index() const { return static_cast<u32>(word); }
  /// Distinct for every node, tensor and buffer, and never 0 for those.
  u64 identity() const { return word << 8 | static_cast<u8>(tag); }
  bool operator==(const Value&) const = default;
};

/// What a node's children mean. Every kind has the same structure, so a reader can walk through
/// the kinds that it doesn't know.
enum class Kind : u32 {
  list,
  tuple,
  set,
  dict,
  record,
  box,
  variant,
  packed,
  text,
  module,
  optimizer,
  scheduler,
  object,  ///< Its first child is what it holds; the rest tell its own language how to build it.
  import,
  code,
  big_integer,
};

/// A value with identity, whose children are `count` consecutive values.
struct Node {
  Kind kind;
  u32 type;
  u32 first;
  u32 count;
};

/// The name, version and field names that nodes share. Type 0 has none of them.
struct Type {
  u32 name;
  u32 version;
  u32 first_field;
  u32 field_count;
};

/// A view on a buffer. Its shape, then its strides in elements, start at `first_dim`.
struct TensorEntry {
  static constexpr u32 requires_grad = 1;
  static constexpr u32 parameter = 2;
  static constexpr u32 conjugate = 4;
  static constexpr u32 negative = 8;
  static constexpr u32 meta = 16;
  static constexpr u32 composite = 32;  ///< Its data is in the tensors of `extras`.
  static constexpr u32 known_flags = 63;

  u64 offset;
  u32 buffer;
  u32 dtype;
  u32 first_dim;
  u32 extras;
  u32 flags;
  u16 item_size;
  u16 rank;
};

struct BufferEntry {
  u64 size;
  u32 device;
  u32 dtype;  ///< A hint for codecs.
};

/// A fact about the writer, such as its version of torch.
struct Note {
  u32 key;
  u32 value;
};

/// A view of the tables. The root is the last value.
struct Graph {
  Rows<Tag> tags;
  Rows<u64> words;
  Rows<Node> nodes;
  Rows<Type> types;
  Rows<u32> fields;
  Rows<TensorEntry> tensors;
  Rows<i64> dims;
  Rows<BufferEntry> buffers;
  Rows<u32> string_bounds;
  Rows<char> characters;
  Rows<Note> notes;

  Value value(std::size_t i) const { return {tags[i], words[i]}; }
  Value root() const { return value(tags.size() - 1); }
  Value child(const Node& node, std::size_t i) const { return value(node.first + i); }

  std::string_view string(u32 i) const {
    return {characters.data() + string_bounds[i], string_bounds[i + 1] - string_bounds[i]};
  }

  /// Null unless `value` is a node of that kind.
  const Node* node_of(Value value, Kind kind) const {
    const bool match = value.tag == Tag::node && nodes[value.word].kind == kind;
    return match ? &nodes[value.word] : nullptr;
  }

  std::string_view type_name(const Node& node) const { return string(types[node.type].name); }
  bool has_fields(const Node& node) const { return types[node.type].field_count != 0; }
  u32 field_name(const Node& node, std::size_t i) const {
    return fields[types[node.type].first_field + i];
  }

  /// None if the node has no such field.
  SEALIFT_OUTLINE Value field(const Node& node, std::string_view name) const {
    for (u32 i = 0; i < types[node.type].field_count; ++i) {
      if (string(field_name(node, i)) == name) return child(node, i);
    }
    return {};
  }

  Rows<i64> shape(const TensorEntry& tensor) const {
    return dims.from(tensor.first_dim).first(tensor.rank);
  }
  Rows<i64> strides(const TensorEntry& tensor) const {
    return dims.from(tensor.first_dim).from(tensor.rank).first(tensor.rank);
  }

  /// Where a strided tensor was when it was saved.
  std::string_view device(const TensorEntry& tensor) const {
    if (tensor.buffer != no_index) return string(buffers[tensor.buffer].device);
    if ((tensor.flags & TensorEntry::meta) != 0) return "meta";
    const Value noted = tensor.extras == no_index ? Value{} : field(nodes[tensor.extras], "device");
    return noted.tag == Tag::string ? string(noted.index()) : "cpu";
  }

  /// Empty if the writer recorded nothing under `key`.
  std::string_view note(std::string_view key) const {
    for (const Note& entry : notes) {
      if (string(entry.key) == key) return string(entry.value);
    }
    return {};
  }
};

}  // namespace sealift::core
