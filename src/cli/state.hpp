#pragma once

#include <deque>
#include <unordered_map>

#include "values.hpp"

namespace sealift::cli {

/// The state of a Python module or optimizer is its attributes, alone or in a tuple. Those that
/// its content has too are left to that.
inline void add_attributes(const Graph& graph, Edge state, bool is_module, Table<Edge>& edges) {
  constexpr std::string_view in_module[] = {"_parameters", "_modules", "training"};
  constexpr std::string_view in_optimizer[] = {"defaults", "state", "param_groups"};
  const bool is_tuple = graph.node_of(state.target, Kind::tuple);
  for (u32 i = 0; i < (is_tuple ? child_count(graph, state.target) : 1); ++i) {
    const Value part = is_tuple ? child(graph, state.target, i) : state.target;
    Table<Edge> attributes;
    if (i < 2) add_entries(graph, part, Follow::everything, attributes);
    if (attributes.empty()) edges.push_back({state.label, part});
    for (const Edge& attribute : attributes) {
      const std::string_view name = string_of(graph, attribute.label);
      if (std::ranges::count(is_module ? in_module : in_optimizer, name) == 0)
        edges.push_back(attribute);
    }
  }
}

/// By node: whether a tensor is anywhere below it.
inline std::vector<bool> find_tensor_holders(const Graph& graph) {
  std::vector<std::pair<u32, u32>> parents;  // Each after its child.
  std::vector<u32> pending;
  for (u32 i = 0; i < graph.nodes.size(); ++i) {
    for (u32 j = 0; j < graph.nodes[i].count; ++j) {
      const Value member = graph.child(graph.nodes[i], j);
      if (member.tag == Tag::tensor) pending.push_back(i);
      if (member.tag == Tag::node) parents.emplace_back(member.index(), i);
    }
  }
  std::ranges::sort(parents);
  std::vector<bool> holds(graph.nodes.size());
  while (!pending.empty()) {
    const u32 node = pending.back();
    pending.pop_back();
    if (holds[node]) continue;
    holds[node] = true;
    for (const auto& link :
         std::ranges::equal_range(parents, node, {}, &std::pair<u32, u32>::first))
      pending.push_back(link.second);
  }
  return holds;
}

struct NamedTensor {
  std::string name;
  u32 tensor;
};

/// The tensors below a value, under the names that load_state_dict gives them.
class StateDict : Pinned {
 public:
  /// `visit_other` sees the modules, and the outermost values that hold no tensor.
  StateDict(const Graph& graph, Value root,
            FunctionRef<void(std::string_view, Value)> visit_other) {
    by_name_.reserve(graph.tensors.size());
    const std::vector<bool> holds_tensor = find_tensor_holders(graph);
    walk_names(graph, root, Follow::state, [&](std::string_view name, Value value) {
      if (value.tag == Tag::tensor) {
        add(name, value.index());
        return false;
      }
      const bool is_leaf = value.tag != Tag::node || !holds_tensor[value.word] ||
                           is_opaque(graph.nodes[value.word].kind);
      if (is_leaf || graph.node_of(value, Kind::module)) visit_other(name, value);
      return !is_leaf;
    });
  }

  const std::deque<NamedTensor>& entries() const { return entries_; }

  const std::vector<std::string>& renamed() const { return renamed_; }

  /// A tensor's index, or no_index.
  u32 find(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? no_index : found->second.tensor;
  }

 private:
  struct Holder {
    u32 tensor;
    u32 last_suffix;
  };

  /// Keys such as "a.b" and "a" > "b" have one name, so the later gets a number.
  void add(std::string_view name, u32 tensor) {
    std::string unique(name);
    if (const auto taken = by_name_.find(name); taken != by_name_.end()) {
      for (u32 holder = 0; (holder = find(unique)) != no_index;) {
        if (holder == tensor) return;
        unique = concat({name, "#", std::to_string(++taken->second.last_suffix)});
      }
      renamed_.push_back(unique);
    }
    entries_.push_back({std::move(unique), tensor});
    by_name_.emplace(entries_.back().name, Holder{tensor, 1});
  }

  std::deque<NamedTensor> entries_;
  std::vector<std::string> renamed_;
  std::unordered_map<std::string_view, Holder> by_name_;
};

}  // namespace sealift::cli
