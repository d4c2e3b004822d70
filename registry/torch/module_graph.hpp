// Saved modules, as the graph has them.
#pragma once

#include <sealift/registry/torch/module_registration.hpp>

namespace sealift::core {

/// Calls `visit(name, value)` for what a saved module has under "parameters", "buffers", "shadowed"
/// or "modules".
template <class Visit>
void for_each_member(const Graph& graph, const Node& module, std::string_view field, Visit visit) {
  const Node* dict = graph.node_of(graph.field(module, field), Kind::dict);
  for (u32 i = 0; dict && i < dict->count; i += 2) {
    const Value key = graph.child(*dict, i);
    const Value value = graph.child(*dict, i + 1);
    if (key.tag != Tag::string) fail(ErrorKind::damaged, {"a module has a member without a name"});
    if (value.tag != Tag::none) visit(graph.string(key.index()), value);
  }
}

/// The module that each saved tensor or module belongs to. Of several, that is one whose
/// constructor makes the object, rather than a container that takes whatever it is given.
class Owners {
 public:
  /// Considers the modules that can be reached from `root`.
  Owners(const Graph& graph, Value root, ModuleTypes& types) : graph_(graph), types_(types) {
    Table<u32> modules;
    if (root == graph.root()) {
      for (u32 i = 0; i < graph.nodes.size(); ++i) {
        if (graph.nodes[i].kind == Kind::module) modules.push_back(i);
      }
    } else {
      const Reach reach(graph, root);
      for (const Reach::Visit& visit : reach.visits()) {
        if (graph.node_of(visit.edge.target, Kind::module))
          modules.push_back(visit.edge.target.index());
      }
    }
    any_ = !modules.empty();
    for (const bool containers : {false, true}) {
      for (const u32 module : modules) {
        if (is_container(module) == containers) claim_members(module);
      }
    }
  }

  /// None if no module has it.
  Value of(Value value) {
    const u32 owner = any_ ? owners_[value.identity()] : no_index;
    return owner == no_index ? Value{} : Value{Tag::node, owner};
  }

  /// Whether a layer's member was set to the tensor, and no module has it as its own.
  bool is_borrowed(Value value) {
    return borrowed_.contains(value.identity()) && of(value).tag == Tag::none;
  }

 private:
  bool is_container(u32 module) {
    const ModuleRegistration* type = types_.of(graph_, graph_.nodes[module]);
    return type && type->is_container;
  }

  /// Goes on into containers, since the constructor that made one made its contents too.
  void claim_members(u32 first) {
    Table<u32> pending;
    pending.push_back(first);
    for (std::size_t i = 0; i < pending.size(); ++i) {
      const u32 module = pending[i];
      for (const char* field : {"parameters", "buffers", "shadowed", "modules"}) {
        for_each_member(
            graph_, graph_.nodes[module], field, [&](std::string_view name, Value member) {
              if (shadows(module, field, name)) {
                borrowed_.add(member.identity());
                return;
              }
              if (owners_[member.identity()] != no_index) return;
              owners_[member.identity()] = module;
              if (graph_.node_of(member, Kind::module) && is_container(member.index())) {
                pending.push_back(member.index());
              }
            });
      }
    }
  }

  /// A parameter that shadows another was made elsewhere.
  bool shadows(u32 module, std::string_view field, std::string_view name) const {
    const Node* shadowed =
        graph_.node_of(graph_.field(graph_.nodes[module], "shadowed"), Kind::dict);
    for (u32 i = 0; field == "parameters" && shadowed && i < std::min(shadowed->count, 4U);
         i += 2) {
      const Value key = graph_.child(*shadowed, i);
      if (key.tag == Tag::string && graph_.string(key.index()) == name) return true;
    }
    return false;
  }

  const Graph& graph_;
  ModuleTypes& types_;
  IndexMap owners_;
  Seen borrowed_;
  bool any_ = false;
};

}  // namespace sealift::core
