// Says in a few words what a value of a graph is. Nothing here trusts a node to have the children
// that a writer would give it.
#pragma once

#include <cmath>
#include <sealift/graph/names.hpp>

#include "print.hpp"

namespace sealift::cli {

inline const Node* node_of(const Graph& graph, Value value) {
  return value.tag == Tag::node ? &graph.nodes[value.word] : nullptr;
}

inline u32 child_count(const Graph& graph, Value value) {
  return value.tag == Tag::node ? graph.nodes[value.word].count : 0;
}

/// These three give none for what is not there.
inline Value child(const Graph& graph, Value value, u32 i) {
  return i < child_count(graph, value) ? graph.child(graph.nodes[value.word], i) : Value{};
}

inline Value field(const Graph& graph, Value value, std::string_view name) {
  return value.tag == Tag::node ? graph.field(graph.nodes[value.word], name) : Value{};
}

inline Value extra(const Graph& graph, const TensorEntry& tensor, std::string_view name) {
  return tensor.extras == no_index ? Value{} : graph.field(graph.nodes[tensor.extras], name);
}

inline std::string_view string_of(const Graph& graph, Value value) {
  return value.tag == Tag::string ? graph.string(value.index()) : "";
}

/// One of the strings of an import, or of what a code node says of itself.
inline std::string_view word(const Graph& graph, Value value, u32 i) {
  if (graph.node_of(value, Kind::code)) value = child(graph, value, 0);
  return string_of(graph, child(graph, value, i));
}

/// Whether a node is a single value, whose children have no names for a user.
inline bool is_opaque(Kind kind) {
  return kind == Kind::packed || kind == Kind::text || kind == Kind::import || kind == Kind::code ||
         kind == Kind::big_integer;
}

/// Sees through a Python object, or a C++ pointer or variant, to what it holds.
inline Value content_of(const Graph& graph, Value value) {
  for (int step = 0; step < 8; ++step) {
    const bool wraps = graph.node_of(value, Kind::object) || graph.node_of(value, Kind::box) ||
                       graph.node_of(value, Kind::variant);
    if (!wraps || child(graph, value, 0).tag == Tag::none) break;
    value = child(graph, value, 0);
  }
  return value;
}

inline std::string dotted(std::string_view first, std::string_view second) {
  return concat({clip(first), first.empty() || second.empty() ? "" : ".", clip(second)});
}

inline std::string place_text(std::string_view name) {
  return name.empty() ? "(root)" : clip(name);
}

inline bool is_composite(const TensorEntry& tensor) {
  return (tensor.flags & TensorEntry::composite) != 0;
}

inline bool is_meta(const TensorEntry& tensor) {
  return (tensor.flags & TensorEntry::meta) != 0;
}

inline std::string layout_of(const Graph& graph, const TensorEntry& tensor) {
  if (!is_composite(tensor)) return "strided";
  const std::string_view layout = string_of(graph, extra(graph, tensor, "layout"));
  return layout.empty() ? "composite" : clip(layout);
}

/// A composite tensor is where its values are.
inline std::string_view device_of(const Graph& graph, const TensorEntry& tensor) {
  Value part = extra(graph, tensor, "values");
  if (part.tag != Tag::tensor) part = child(graph, extra(graph, tensor, "components"), 0);
  return graph.device(part.tag == Tag::tensor ? graph.tensors[part.word] : tensor);
}

inline u64 element_count(const Graph& graph, const TensorEntry& tensor) {
  u64 count = 1;
  for (const i64 size : graph.shape(tensor)) count *= static_cast<u64>(size);
  return count;
}

/// The bytes that a tensor's values take, at most its storage's: an expanded one repeats them.
inline u64 tensor_bytes(const Graph& graph, const TensorEntry& tensor) {
  if (tensor.buffer == no_index) return 0;
  const u64 room = graph.buffers[tensor.buffer].size / tensor.item_size;
  return std::min(element_count(graph, tensor), room) * tensor.item_size;
}

/// Such as "float32 [4, 8]".
inline std::string tensor_text(const Graph& graph, const TensorEntry& tensor) {
  std::vector<std::string> sizes;
  for (const i64 size : graph.shape(tensor)) sizes.push_back(std::to_string(size));
  std::string out = concat({clip(graph.string(tensor.dtype)), " [", clip(join(sizes)), "]"});
  if (is_composite(tensor)) out += concat({" ", layout_of(graph, tensor)});
  return is_meta(tensor) ? out + " meta" : out;
}

inline Json tensor_json(const Graph& graph, const TensorEntry& tensor) {
  Json out;
  out["dtype"] = clip(graph.string(tensor.dtype));
  out["shape"] = Json::array_t(graph.shape(tensor).begin(), graph.shape(tensor).end());
  out["layout"] = layout_of(graph, tensor);
  out["device"] = clip(device_of(graph, tensor));
  return out;
}

/// The class that a node names, else its kind.
inline std::string type_text(const Graph& graph, Value value) {
  constexpr const char* kinds[] = {
      "list",   "tuple",  "set",       "dict",      "record", "box",    "variant", "array",
      "string", "module", "optimizer", "scheduler", "object", "import", "code",    "big integer"};
  const Node& node = graph.nodes[value.word];
  if (!graph.type_name(node).empty()) return clip(graph.type_name(node));
  const auto kind = static_cast<u32>(node.kind);
  return kind < std::size(kinds) ? kinds[kind] : text({"node of kind ", kind});
}

/// With enough digits to give the number back.
inline std::string exact_text(double number) {
  return std::isfinite(number) ? Json(number).dump() : real_text(number);
}

/// In ASCII, since JSON could not hold any other byte.
inline std::string bytes_text(std::string_view bytes) {
  std::string out = "b'";
  for (const char& byte : bytes) out += escape({&byte, 1});
  return out + "'";
}

inline std::string node_text(const Graph& graph, Value value) {
  const auto size_of = [&](u32 i) { return graph.buffers[child(graph, value, i).word].size; };
  switch (graph.nodes[value.word].kind) {
    case Kind::import:
      return dotted(word(graph, value, 0), word(graph, value, 1));
    case Kind::code: {
      const std::string_view kind = word(graph, value, 0);
      const bool has_module = kind == "class" || kind == "function";
      return concat({"carried ", clip(kind), " ",
                     dotted(word(graph, value, 1), has_module ? word(graph, value, 2) : "")});
    }
    case Kind::text:
      return concat({type_text(graph, value), " of ", size_text(size_of(0))});
    case Kind::packed:
      return concat({"array of ", counted(size_of(2) / child(graph, value, 1).word, "row")});
    default:
      return type_text(graph, value);
  }
}

/// How much of a string is shown: by default, and with --all or --json.
inline constexpr std::size_t glimpse = 60;
inline constexpr std::size_t full_length = 1 << 17;

/// Bytes are only counted, unless there is `room` for more than a glimpse.
inline std::string value_text(const Graph& graph, Value value, std::size_t room = glimpse) {
  switch (value.tag) {
    case Tag::none:
      return "None";
    case Tag::boolean:
      return value.word != 0 ? "True" : "False";
    case Tag::integer:
      return std::to_string(static_cast<i64>(value.word));
    case Tag::unsigned_integer:
      return std::to_string(value.word);
    case Tag::float64:
      return exact_text(std::bit_cast<double>(value.word));
    case Tag::float32:
      return real_text(std::bit_cast<float>(value.index()), "%.9gf");
    case Tag::string:
      return concat({"'", clip(graph.string(value.index()), room), "'"});
    case Tag::bytes:
      if (room > glimpse) return bytes_text(clip(graph.string(value.index()), room));
      return counted(graph.string(value.index()).size(), "byte");
    case Tag::tensor:
      return tensor_text(graph, graph.tensors[value.word]);
    case Tag::buffer:
      return counted(graph.buffers[value.word].size, "byte");
    case Tag::node:
      return node_text(graph, value);
    default:
      return "column";
  }
}

/// The dotted name of row `i`, among rows that have a `label` and a `parent`.
template <class Row>
std::string path_of(const std::vector<Row>& rows, u32 i,
                    FunctionRef<std::string(const Row&)> label) {
  std::string name;
  for (int steps = 0; i != no_index; i = rows[i].parent) {
    if (name.size() > 1000 || ++steps > 1000) return concat({"...", name});
    const std::string step = label(rows[i]);
    if (!step.empty()) name = concat({step, name.empty() ? "" : ".", name});
  }
  return name;
}

inline std::string label_text(const Graph& graph, Value label) {
  if (label.tag == Tag::integer) return value_text(graph, label);
  return clip(string_of(graph, label));
}

}  // namespace sealift::cli
