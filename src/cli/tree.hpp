#pragma once

#include "census.hpp"

namespace sealift::cli {

/// The objects below a value as a tree, in which a shared one is opened once.
class Tree : Pinned {
 public:
  struct Line {
    u32 depth;
    std::string label;
    std::string text;
    std::string same_as;  ///< Where the object is shown in full, if not here.
    u64 hidden;           ///< How many of its members are not shown.
  };

  /// Unless it `is_whole`, a module shows only its state dict, strings are cut, and a large tree
  /// loses its deepest levels and the ends of long lists.
  Tree(const Graph& graph, Value root, const Census& census, u32 depth, bool is_whole)
      : graph_(graph), census_(census), is_whole_(is_whole) {
    constexpr std::size_t any = ~std::size_t{0};
    constexpr std::size_t most_rows = 500;
    if (!grow(root, depth, any, is_whole ? any : most_rows)) grow(root, depth, 32, most_rows);
    for (std::vector<u32> pending{0}; !pending.empty();) {
      const Row& row = rows_[order_.emplace_back(pending.back())];
      pending.pop_back();
      for (u32 i = row.shown; i-- > 0;) pending.push_back(row.first_child + i);
    }
  }

  std::size_t size() const { return order_.size(); }

  Line line(std::size_t i) const {
    const Row& row = rows_[order_[i]];
    Line out{row.depth, label_text(graph_, row.label), describe(row.value), {}, row.hidden};
    if (row.key.tag != Tag::none) out.label += concat({" (", key_text(row.key), ")"});
    if (row.same_as != no_index) out.same_as = place_text(path(row.same_as));
    if (row.value.tag != Tag::tensor) return out;
    const std::string* name = census_.name_of(row.value);
    if (name && *name != path(order_[i])) out.same_as = place_text(*name);
    return out;
  }

 private:
  struct Row {
    Value label;
    Value key;  ///< Of a dict's entry, if that cannot be its label.
    Value value;
    u32 parent = no_index;
    u32 depth = 0;
    u32 first_child = 0;
    u32 shown = 0;
    u32 same_as = no_index;
    u64 hidden = 0;
  };

  /// Adds rows level by level. False if they didn't all fit.
  bool grow(Value root, u32 depth, std::size_t width, std::size_t most_rows) {
    rows_.assign(1, {{}, {}, root});
    IndexMap opened;
    bool fits = true;
    for (u32 i = 0; i < rows_.size(); ++i) {
      const Value content = content_of(graph_, rows_[i].value);
      if (content.tag != Tag::node || is_one_line(content)) continue;
      if (u32& first = opened[content.identity()]; first == no_index) {
        first = i;
      } else {
        rows_[i].same_as = first;
        continue;
      }
      const Table<Row> found = members(rows_[i].value, content);
      std::size_t shown = rows_[i].depth < depth ? std::min(found.size(), width) : 0;
      fits = fits && shown <= most_rows - rows_.size();
      if (!fits) shown = 0;
      rows_[i].first_child = static_cast<u32>(rows_.size());
      rows_[i].shown = static_cast<u32>(shown);
      rows_[i].hidden = found.size() - shown;
      for (const Row& member : found.from(0).first(shown))
        rows_.push_back({member.label, member.key, member.value, i, rows_[i].depth + 1});
    }
    return fits;
  }

  Table<Row> members(Value holder, Value value) {
    const Node& node = graph_.nodes[value.word];
    Table<Edge> edges;
    if (node.kind == Kind::module) {
      for (const char* table : {"parameters", "buffers", "modules"})
        add_entries(graph_, graph_.field(node, table), Follow::state, edges);
      if (is_whole_) add_settings(holder, value, edges);
    } else {
      add_edges(graph_, value, Follow::state, edges);
    }
    const bool has_slots = node.kind >= Kind::module;
    Table<Row> found;
    for (u32 i = 0; i < edges.size(); ++i) {
      if (has_slots && edges[i].target.tag == Tag::none) continue;
      const Value key = node.kind == Kind::dict ? graph_.child(node, 2 * u64{i}) : edges[i].label;
      found.push_back({edges[i].label, key == edges[i].label ? Value{} : key, edges[i].target});
    }
    return found;
  }

  /// What a module has besides its state dict, but not torch's many empty tables of hooks.
  void add_settings(Value holder, Value module, Table<Edge>& edges) {
    const Node& node = graph_.nodes[module.word];
    for (u32 i = 0; i < node.count; ++i) {
      const Value label{Tag::string, graph_.field_name(node, i)};
      if (std::ranges::count(Words{"training", "config", "extra"}, string_of(graph_, label)) != 0)
        edges.push_back({label, graph_.child(node, i)});
    }
    if (!graph_.node_of(holder, Kind::object)) return;
    Table<Edge> parts;
    Table<Edge> attributes;
    add_edges(graph_, holder, Follow::everything, parts);
    for (const Edge& part : parts) {
      if (string_of(graph_, part.label) == "state") add_attributes(graph_, part, true, attributes);
    }
    if ((attributes_seen_ += attributes.size()) > (u64{1} << 20) + graph_.tags.size())
      fail(ErrorKind::limit,
           {"too many modules share their attributes; leave out --all and --json"});
    const Value persistent_buffers = graph_.field(node, "buffers");
    for (const auto& [label, target] : attributes) {
      const bool is_empty = target.tag == Tag::node && child_count(graph_, target) == 0;
      if (is_empty && string_of(graph_, label).starts_with('_')) continue;
      if (target != persistent_buffers) edges.push_back({label, target});
    }
  }

  std::string text_of(Value value) const {
    return value_text(graph_, value, is_whole_ ? full_length : glimpse);
  }

  bool is_short_sequence(const Node& node) const {
    if (node.kind > Kind::set || node.count > 8) return false;
    return std::ranges::all_of(graph_.tags.from(node.first).first(node.count),
                               [](Tag tag) { return tag < Tag::node; });
  }

  bool is_one_line(Value value) const {
    const Node& node = graph_.nodes[value.word];
    return node.count == 0 || is_short_sequence(node) || is_opaque(node.kind);
  }

  std::string describe_content(Value value) const {
    if (value.tag == Tag::tensor) {
      const TensorEntry& tensor = graph_.tensors[value.word];
      std::string out = tensor_text(graph_, tensor);
      if (tensor.buffer != no_index) out += concat({", ", size_text(tensor_bytes(graph_, tensor))});
      if (!is_meta(tensor)) out += concat({", ", clip(device_of(graph_, tensor))});
      return extra(graph_, tensor, "grad").tag == Tag::none ? out : out + ", with a gradient";
    }
    const Node* node = node_of(graph_, value);
    if (node && node->kind == Kind::dict && node->count == 0) return "{}";
    if (!node || !is_short_sequence(*node)) return text_of(value);
    std::vector<std::string> items(node->count);
    for (u32 i = 0; i < node->count; ++i) items[i] = text_of(child(graph_, value, i));
    const auto kind = static_cast<u32>(node->kind);
    return "[({"[kind] + join(items) + "])}"[kind];
  }

  std::string describe(Value value) const {
    const Value content = content_of(graph_, value);
    if (content == value || graph_.type_name(graph_.nodes[value.word]).empty())
      return describe_content(content);
    if (content.tag == Tag::node && !is_one_line(content)) return type_text(graph_, value);
    return concat({type_text(graph_, value), " ", describe_content(content)});
  }

  std::string key_text(Value key) const {
    const std::string* name = key.tag == Tag::tensor ? census_.name_of(key) : nullptr;
    return name ? concat({"for ", clip(*name)}) : describe(key);
  }

  std::string path(u32 i) const {
    return path_of<Row>(rows_, i, [this](const Row& row) { return label_text(graph_, row.label); });
  }

  const Graph& graph_;
  const Census& census_;
  bool is_whole_;
  u64 attributes_seen_ = 0;
  std::vector<Row> rows_;
  std::vector<u32> order_;
};

}  // namespace sealift::cli
