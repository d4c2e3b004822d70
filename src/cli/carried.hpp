#pragma once

#include <map>
#include <set>

#include "values.hpp"

namespace sealift::cli {

/// What a trusted load would import and run. This goes through the whole table of nodes, and by
/// what a node calls rather than by what it says of itself. _builders.py lists those functions.
class Carried : Pinned {
 public:
  struct Package {
    std::string_view version;  ///< The writer's. Empty for the standard library.
    std::set<std::string> names;
  };

  struct Global {
    std::string name;
    std::optional<Value> value;  ///< None if the writer left it out.
  };

  struct Class {
    std::string name;
    std::vector<std::string> bases;
  };

  struct Code {
    std::string name;
    std::string_view python;
    std::optional<std::string_view> source;
    u32 source_buffer = no_index;  ///< Holds a source that is too long for the manifest.
  };

  std::map<std::string_view, Package> packages;
  std::set<std::string_view> registered_types;
  std::vector<Global> globals;
  std::vector<Global> bound;  ///< Defaults, closures and attributes, which no source shows.
  std::vector<Class> classes;
  std::vector<Code> code;
  std::set<std::string> unshown;  ///< Kinds of code that have no source here.

  explicit Carried(const Graph& graph) : graph_(graph), is_listed_(graph.nodes.size()) {
    if (!graph.tensors.empty() && !graph.note("python").empty())
      packages["torch"].version = graph.note("torch");
    std::vector<Value> code_objects;
    for (u32 i = 0; i < graph.nodes.size(); ++i) {
      const Value value{Tag::node, i};
      const Node& node = graph.nodes[i];
      if (node.kind == Kind::import) add_import(value);
      if (node.kind == Kind::box && !graph.type_name(node).empty())
        registered_types.insert(graph.type_name(node));
      if (node.kind != Kind::object && node.kind != Kind::code) continue;
      const Value args = slot(value, args_slot);
      const std::string_view builder = builder_name(slot(value, call_slot));
      if (builder == "make_code") code_objects.push_back(value);
      if (builder == "make_class") add_class(args);
      if (builder == "make_function") name_code(value, child(graph, args, 0));
      if (builder == "make_function") add_closure(value, args);
      if (builder == "make_left_out") globals.push_back({clip(word(graph, args, 0)), {}});
      const std::string_view setter = builder_name(slot(value, setter_slot));
      if (setter == "fill_function" || setter == "fill_module") add_function_state(value);
      if (setter == "fill_class") add_class_state(value);
    }
    for (const Value value : code_objects) add_code(value);
  }

 private:
  /// A loader finds these by position, whatever the fields are called.
  enum Slot : u32 { call_slot = 2, args_slot, state_slot, setter_slot = 7 };

  Value slot(Value object, Slot which) const { return child(graph_, object, which); }

  std::string_view builder_name(Value call) const {
    const bool is_ours = graph_.node_of(call, Kind::import) && word(graph_, call, 0) == "sealift";
    return is_ours ? word(graph_, call, 1) : "";
  }

  void add_import(Value value) {
    const std::string_view module = word(graph_, value, 0);
    Package& package = packages[module.substr(0, module.find('.'))];
    if (package.version.empty()) package.version = word(graph_, value, 2);
    package.names.insert(value_text(graph_, value));
    const std::string_view builder = builder_name(value);
    if (builder == "make_script_module") unshown.insert("a TorchScript module");
    if (builder == "make_parcel" || builder == "open_snapshot") unshown.insert("a nested message");
    if (module.starts_with("torch.fx")) unshown.insert("a torch.fx graph");
  }

  void add_class(Value args) {
    Class& added =
        classes.emplace_back(Class{dotted(word(graph_, args, 5), word(graph_, args, 3)), {}});
    for_each_child(child(graph_, args, 4), 1,
                   [&](Value base, Value) { added.bases.push_back(value_text(graph_, base)); });
  }

  std::string name_of(Value carried) const {
    return dotted(word(graph_, carried, 1), word(graph_, carried, 2));
  }

  void name_code(Value function, Value code_object) {
    code_names_.try_emplace(code_object.identity(), name_of(function));
  }

  /// The source is the one among the arguments, which is what another Python compiles.
  void add_code(Value value) {
    const auto named = code_names_.find(value.identity());
    const bool has_name = named != code_names_.end() && !named->second.empty();
    Code& added = code.emplace_back(
        Code{has_name ? named->second : clip(word(graph_, value, 1)), word(graph_, value, 3), {}});
    const Value source = child(graph_, child(graph_, slot(value, args_slot), 3), 0);
    if (source.tag == Tag::string) added.source = graph_.string(source.index());
    if (graph_.node_of(source, Kind::text)) added.source_buffer = child(graph_, source, 0).index();
  }

  void add_once(std::vector<Global>& list, const Global& added) {
    const Value value = added.value.value_or(Value{Tag::column, 0});
    if (known_.emplace(added.name, value.tag, value.word).second) list.push_back(added);
  }

  void add_function_state(Value function) {
    for_each_child(slot(function, state_slot), 2, [&](Value key, Value value) {
      const std::string_view name = string_of(graph_, key);
      if (name == "__globals__" || name == "left_out") add_globals(value, name == "__globals__");
      const bool is_data = name == "__defaults__" || name == "__kwdefaults__" || name == "__dict__";
      if (is_data && child_count(graph_, value) != 0)
        add_once(bound, {dotted(name_of(function), name), value});
    });
  }

  void add_globals(Value scopes, bool are_carried) {
    for_each_child(scopes, 2, [&](Value scope, Value names) {
      for_each_child(names, are_carried ? 2 : 1, [&](Value name, Value value) {
        add_once(globals, {dotted(word(graph_, scope, 1), string_of(graph_, name)),
                           are_carried ? std::optional(value) : std::nullopt});
      });
    });
  }

  void add_closure(Value function, Value args) {
    const Value names = child(graph_, slot(child(graph_, args, 0), args_slot), 4);
    u32 i = 0;
    for_each_child(child(graph_, args, 2), 1, [&](Value cell, Value) {
      const std::string_view name = word(graph_, names, i++);
      if (name == "__class__") return;  // For super().
      add_once(bound, {dotted(name_of(function) + ".<closure>", name),
                       child(graph_, slot(cell, state_slot), 0)});
    });
  }

  /// Leaves out the methods that have the name under which their code is shown.
  void add_class_state(Value cls) {
    for_each_child(slot(cls, state_slot), 2, [&](Value key, Value value) {
      constexpr std::string_view plain[] = {"__doc__", "__qualname__", "__annotations__"};
      const std::string_view name = string_of(graph_, key);
      if (name.starts_with('<') || std::ranges::count(plain, name) != 0) return;
      const Global attribute{dotted(name_of(cls), name), value};
      if (!graph_.node_of(value, Kind::code) || name_of(value) != attribute.name)
        add_once(bound, attribute);
    });
  }

  /// Visits a list's items, or with a `step` of 2 a dict's keys and values. Each node once.
  void for_each_child(Value value, u32 step, FunctionRef<void(Value, Value)> visit) {
    if (value.tag != Tag::node || is_listed_[value.word]) return;
    is_listed_[value.word] = step == 2 || child_count(graph_, value) > 16;
    for (u32 i = 0; i < child_count(graph_, value); i += step)
      visit(child(graph_, value, i), child(graph_, value, i + 1));
  }

  const Graph& graph_;
  std::vector<bool> is_listed_;
  std::map<u64, std::string> code_names_;
  std::set<std::tuple<std::string, Tag, u64>> known_;
};

}  // namespace sealift::cli
