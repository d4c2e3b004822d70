// Dotted names for the parts of a graph, such as "model.layers.0.weight". A module's parameters,
// buffers and children are named as in its state_dict().
#pragma once

#include <sealift/base/table.hpp>
#include <sealift/error.hpp>
#include <sealift/graph/graph.hpp>
#include <string>

namespace sealift::core {

/// One step down from a value. `label` is a string, an integer, or none for a step with no name.
struct Edge {
  Value label;
  Value target;
};

enum class Follow : u8 {
  state,       ///< What belongs in a state dict.
  everything,  ///< Also gradients, configs and the keys of dicts.
};

SEALIFT_COLD void add_entries(const Graph& graph, Value value, Follow follow, Table<Edge>& edges) {
  const Node* dict = graph.node_of(value, Kind::dict);
  for (u32 i = 0; dict && i < dict->count; i += 2) {
    const Value key = graph.child(*dict, i);
    const bool is_name = key.tag == Tag::string || key.tag == Tag::integer;
    const Value label = is_name ? key : Value{Tag::integer, i / 2};
    edges.push_back({label, graph.child(*dict, i + 1)});
    if (!is_name && follow == Follow::everything) edges.push_back({label, key});
  }
}

/// Whether child `i` of an object leads nowhere that its content doesn't. A module's or optimizer's
/// content is its whole state dict.
inline bool is_covered_by_content(const Graph& graph, const Node& object, u32 i, Follow follow) {
  const Value content = graph.child(object, 0);
  const Value child = graph.child(object, i);
  return child == content || child.tag == Tag::none ||
         (follow == Follow::state && content.tag == Tag::node &&
          graph.nodes[content.word].kind >= Kind::module);
}

SEALIFT_COLD void add_edges(const Graph& graph, Value value, Follow follow, Table<Edge>& edges) {
  if (value.tag == Tag::tensor && follow == Follow::everything) {
    const u32 extras = graph.tensors[value.word].extras;
    if (extras != no_index) edges.push_back({{}, {Tag::node, extras}});
  }
  if (value.tag != Tag::node) return;
  const Node& node = graph.nodes[value.word];
  if (node.kind == Kind::dict) return add_entries(graph, value, follow, edges);
  if (node.kind == Kind::code && follow == Follow::state) return;
  const bool is_object = node.kind == Kind::object;
  const bool is_module = node.kind == Kind::module;
  const bool has_state_dict = is_module && graph.field(node, "state_dict").tag != Tag::none;
  const bool is_wrapper = node.kind >= Kind::box && node.kind <= Kind::text;
  for (u32 i = 0; i < node.count; ++i) {
    Value label = is_wrapper ? Value{} : Value{Tag::integer, i};
    if (graph.has_fields(node)) label = {Tag::string, graph.field_name(node, i)};
    if (is_object && i == 0) label = {};
    if (is_object && i != 0 && is_covered_by_content(graph, node, i, follow)) continue;
    const std::string_view name = is_module ? graph.string(label.index()) : "";
    if (has_state_dict ? name == "state_dict"
                       : name == "parameters" || name == "buffers" || name == "modules") {
      add_entries(graph, graph.child(node, i), follow, edges);
    } else if (!is_module || follow == Follow::everything) {
      edges.push_back({label, graph.child(node, i)});
    }
  }
}

SEALIFT_COLD void append_label(const Graph& graph, Value label, std::string& name) {
  if (label.tag == Tag::none) return;
  if (!name.empty()) name.append(".");
  if (label.tag == Tag::string) name.append(graph.string(label.index()));
  if (label.tag == Tag::integer) append(name, {static_cast<i64>(label.word)});
}

/// Every node, tensor and buffer below a value, each once, nearest first.
class Reach {
 public:
  struct Visit {
    Edge edge;
    u32 parent;
  };

  SEALIFT_COLD Reach(const Graph& graph, Value root) : graph_(graph) {
    visits_.push_back({{{}, root}, no_index});
    IndexMap seen;
    Table<Edge> edges;
    for (u32 i = 0; i < visits_.size(); ++i) {
      edges.truncate(0);
      add_edges(graph, visits_[i].edge.target, Follow::everything, edges);
      for (const Edge& edge : edges) {
        if (edge.target.tag < Tag::node || edge.target.tag > Tag::buffer) continue;
        u32& visit = seen[edge.target.identity()];
        if (visit != no_index) continue;
        visit = i;
        visits_.push_back({edge, i});
      }
    }
  }

  Rows<Visit> visits() const { return visits_; }

  /// The buffer that a visit holds or views, or no_index.
  u32 buffer(const Visit& visit) const {
    const Value value = visit.edge.target;
    if (value.tag == Tag::tensor) return graph_.tensors[value.word].buffer;
    return value.tag == Tag::buffer ? value.index() : no_index;
  }

  SEALIFT_COLD std::string name(const Visit& visit) const {
    Table<Value> labels;
    for (const Visit* at = &visit; at->parent != no_index; at = &visits_[at->parent]) {
      labels.push_back(at->edge.label);
    }
    std::string name;
    for (auto i = labels.size(); i-- > 0 && name.size() < 4096;)
      append_label(graph_, labels[i], name);
    return name;
  }

 private:
  const Graph& graph_;
  Table<Visit> visits_;
};

/// What a buffer holds, for an error message: "tensor 'fc.weight'".
SEALIFT_COLD std::string describe_buffer(const Graph& graph, u32 buffer) {
  const Reach reach(graph, graph.root());
  for (const Reach::Visit& visit : reach.visits()) {
    if (reach.buffer(visit) != buffer) continue;
    const char* what = visit.edge.target.tag == Tag::tensor ? "tensor" : "array";
    const std::string name = reach.name(visit);
    return name.empty() ? text({"the ", what}) : text({what, " '", name, "'"});
  }
  return text({"buffer ", buffer});
}

/// Visits the values below `root` depth first, once for each name that they have. `visit` returns
/// whether to go below a value. A cycle is followed until it closes.
SEALIFT_COLD void walk_names(const Graph& graph, Value root, Follow follow,
                             FunctionRef<bool(std::string_view, Value)> visit) {
  struct Level {
    u32 node;
    std::size_t name_size;
    std::size_t first_edge;
    std::size_t next_edge;
  };
  Table<Level> levels;
  Table<Edge> edges;
  Table<bool> is_open;
  is_open.extend_filled(graph.nodes.size(), 0);
  std::string name;
  // Shared nodes can give a small graph exponentially many names.
  u64 work_left = (u64{1} << 26) + 1024 * (graph.tags.size() + graph.characters.size());
  for (Value value = root;;) {
    const u32 node = value.tag == Tag::node ? value.index() : no_index;
    u64 work = 64 + name.size();
    if (value.tag == Tag::tensor) {
      const TensorEntry& tensor = graph.tensors[value.word];
      work += graph.shape(tensor).size_bytes() + graph.string(tensor.dtype).size();
    }
    if (work > work_left) {
      fail(ErrorKind::limit, {"the message's shared parts expand to too many names"});
    }
    work_left -= work;
    if ((node == no_index || !is_open[node]) && visit(name, value)) {
      if (node != no_index) is_open[node] = true;
      levels.push_back({node, name.size(), edges.size(), edges.size()});
      add_edges(graph, value, follow, edges);
      const u64 children = node == no_index ? 0 : 8 * u64{graph.nodes[node].count};
      work_left -= children < work_left ? children : work_left;
    }
    while (!levels.empty() && levels.back().next_edge == edges.size()) {
      if (levels.back().node != no_index) is_open[levels.back().node] = false;
      edges.truncate(levels.back().first_edge);
      levels.truncate(levels.size() - 1);
    }
    if (levels.empty()) return;
    const Edge edge = edges[levels.back().next_edge++];
    name.erase(levels.back().name_size);
    append_label(graph, edge.label, name);
    value = edge.target;
  }
}

/// The value with the dotted name `wanted`. A miss lists the names that are there.
SEALIFT_COLD Value find_by_name(const Graph& graph, Value root, std::string_view wanted) {
  Value found = root;
  bool is_found = false;
  std::size_t matched = 0;
  int listed = 0;
  std::string nearby;
  walk_names(graph, root, Follow::everything, [&](std::string_view name, Value value) {
    if (is_found) return false;
    if (name == wanted) {
      found = value;
      is_found = true;
      return false;
    }
    const bool leads_there =
        name.empty() || (wanted.starts_with(name) && wanted[name.size()] == '.');
    if (leads_there && graph.node_of(value, Kind::packed)) {
      fail(ErrorKind::mismatch, {"'", wanted, "' is inside a packed array of numbers, whose parts ",
                                 "have no names; read the whole array"});
    }
    if (leads_there && name.size() > matched) {
      matched = name.size();
      listed = 0;
      nearby.clear();
    } else if (!leads_there && name.starts_with(wanted.substr(0, matched)) && listed++ < 12) {
      append(nearby, {listed == 1 ? "; it has " : ", ", "'", name, "'"});
    }
    return leads_there;
  });
  if (!is_found) {
    fail(ErrorKind::mismatch, {"the message has nothing named '", wanted, "'", nearby.c_str(),
                               listed > 12 ? " and more" : ""});
  }
  return found;
}

}  // namespace sealift::core
