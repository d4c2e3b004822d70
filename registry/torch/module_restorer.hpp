#pragma once

#include <map>
#include <sealift/graph/wrappers.hpp>
#include <sealift/registry/torch/module_reader.hpp>
#include <sealift/registry/torch/tensor_restorer.hpp>
#include <unordered_map>

namespace sealift::core {

/// The dotted names of a module's tensors and submodules, live or saved.
template <class Tensor, class Submodule>
struct FlatModule {
  std::vector<std::pair<std::string, Tensor>> tensors;
  std::vector<std::pair<std::string, Tensor>> shadowed;
  std::vector<std::pair<std::string, Submodule>> modules;  ///< Parents first; names end in a dot.
};

/// Restores a live module by name, from a saved module or a state dict. It needs no registration.
class ModuleRestorer final : public Walk::State {
 public:
  explicit ModuleRestorer(Reader& reader)
      : reader_(reader), graph_(reader.graph()), restorer_(reader.state<Restorer>()) {}

  void restore(Value value, Module& target) {
    const auto [plan, is_new] = plans_.try_emplace({&target, value.identity()});
    if (is_new) plan->second.pairs = match(value, target);
    // Extra state may refer back to the module.
    if (!is_new && plan->second.phase == restorer_.phase) return;
    plan->second.phase = restorer_.phase;
    if (is_new && restorer_.phase == Restorer::Phase::apply) tensors().commit();
    for (const auto& [name, module, node] : plan->second.pairs) {
      std::optional<Walk::Step> step;
      if (!name.empty()) step.emplace(reader_, std::string_view(name).substr(0, name.size() - 1));
      read_extra_state(reader_, graph_.field(*node, "extra"), *module, &restorer_);
    }
  }

 private:
  using Live = FlatModule<at::Tensor, Module*>;
  using Saved = FlatModule<Value, Value>;
  using Rename = std::function<std::string(const std::string&)>;

  struct Pair {
    std::string name;
    Module* module;
    const Node* node;
  };
  struct Plan {
    std::vector<Pair> pairs;
    Restorer::Phase phase = Restorer::Phase::match;
  };

  /// Finds saved parts by the names of live ones.
  class Index {
   public:
    Index(const std::vector<std::pair<std::string, Value>>& saved, const Rename& rename) {
      positions_.reserve(saved.size());
      for (std::size_t i = 0; i < saved.size(); ++i) positions_[rename(saved[i].first)] = i;
    }
    const std::size_t* find(const std::string& name) const {
      const auto found = positions_.find(name);
      return found == positions_.end() ? nullptr : &found->second;
    }
    std::size_t count_found(const Live& live, const Rename& rename) const {
      std::size_t count = 0;
      for (const auto& [name, tensor] : live.tensors) count += positions_.count(rename(name));
      return count;
    }

   private:
    std::unordered_map<std::string, std::size_t> positions_;
  };

  std::vector<Pair> match(Value value, Module& target) {
    Live live;
    Saved saved;
    flatten(target, {}, live);
    flatten(value, saved);
    Rename live_name = std::identity();
    Rename saved_name = std::identity();
    Index index(saved.tensors, saved_name);
    // Wrappers are taken off only if that matches more, so a real child named "module" stays.
    if (const auto exact = index.count_found(live, live_name); exact < live.tensors.size()) {
      const Rename plain_live = Unwrapper(live.tensors);
      const Rename plain_saved = Unwrapper(saved.tensors);
      if (Index plain(saved.tensors, plain_saved); plain.count_found(live, plain_live) > exact) {
        live_name = plain_live;
        saved_name = plain_saved;
        index = std::move(plain);
      }
    }
    if (saved.modules.empty()) prefer_shadowed(live, saved, index, live_name);
    match_tensors(live, saved, index, live_name);

    const Index shadowed(saved.shadowed, saved_name);
    for (const auto& [name, tensor] : live.shadowed) {
      if (const std::size_t* i = shadowed.find(live_name(name))) {
        tensors().match(saved.shadowed[*i].second, tensor, name, TensorRestorer::Autograd::nothing);
      }
    }
    return match_modules(live, saved, Index(saved.modules, saved_name), live_name);
  }

  /// For a layer whose member is tied to another's weight, named_parameters() has the shadowed
  /// parameter. A state dict that doesn't tie the two is taken for such a one.
  void prefer_shadowed(Live& live, const Saved& saved, const Index& index, const Rename& rename) {
    const auto buffer_of = [&](const std::string& name) {
      const std::size_t* i = index.find(rename(name));
      return i ? graph_.tensors[saved.tensors[*i].second.word].buffer : no_index;
    };
    for (const auto& shadowed : live.shadowed) {
      const auto member =
          std::ranges::find(live.tensors, shadowed.first, &OwnTensors::Named::value_type::first);
      if (member == live.tensors.end()) continue;
      const auto is_its_source = [&](const auto& other) {
        return other.second.is_alias_of(member->second) && buffer_of(other.first) != no_index &&
               buffer_of(other.first) != buffer_of(member->first);
      };
      if (std::ranges::any_of(live.tensors, is_its_source)) member->second = shadowed.second;
    }
  }

  void match_tensors(const Live& live, const Saved& saved, const Index& index,
                     const Rename& rename) {
    // A state dict's tensors are detached, which says nothing about the parameters.
    const auto autograd = saved.modules.empty() ? TensorRestorer::Autograd::nothing
                                                : TensorRestorer::Autograd::grad_and_requires_grad;
    std::vector<bool> used(saved.tensors.size());
    for (const auto& [name, tensor] : live.tensors) {
      if (const std::size_t* i = index.find(rename(name))) {
        used[*i] = true;
        tensors().match(saved.tensors[*i].second, tensor, name, autograd);
      } else {
        restorer_.missing(name);
      }
    }
    for (std::size_t i = 0; i < used.size(); ++i) {
      if (!used[i]) restorer_.unexpected(saved.tensors[i].first);
    }
  }

  std::vector<Pair> match_modules(const Live& live, const Saved& saved, const Index& index,
                                  const Rename& rename) {
    // Of a wrapper and what it wraps, which share a plain name, the inner one has the state.
    std::vector<Module*> innermost(saved.modules.size());
    for (const auto& [name, module] : live.modules) {
      if (const std::size_t* i = index.find(rename(name))) innermost[*i] = module;
    }
    std::vector<Pair> pairs;
    for (const auto& [name, module] : live.modules) {
      const std::size_t* i = index.find(rename(name));
      if (!i && dynamic_cast<ExtraState*>(module)) restorer_.missing(name + "extra");
      if (!i || innermost[*i] != module) continue;
      const Value value = saved.modules[*i].second;
      reader_.state<ModuleReader>().bind(value, *module);
      const Node& node = graph_.nodes[value.word];
      tensors().set_mode(*module, reader_.read<bool>(graph_.field(node, "training")));
      pairs.push_back({name, module, &node});
    }
    for (std::size_t i = 0; i < saved.modules.size(); ++i) {
      const auto& [name, value] = saved.modules[i];
      if (!innermost[i] && graph_.field(graph_.nodes[value.word], "extra").tag != Tag::none) {
        restorer_.unexpected(name + "extra");
      }
    }
    return pairs;
  }

  TensorRestorer& tensors() { return reader_.state<TensorRestorer>(); }

  void flatten(Module& module, const std::string& prefix, Live& live) {
    if (std::ranges::find(ancestors_, &module) != ancestors_.end()) return;
    ancestors_.push_back(&module);
    live.modules.emplace_back(prefix, &module);
    const OwnTensors own(module, reader_.state<ModuleTypes>().of(module));
    for (const auto& [name, tensor] : own.parameters)
      live.tensors.emplace_back(prefix + name, tensor);
    for (const auto& [name, tensor] : own.buffers) live.tensors.emplace_back(prefix + name, tensor);
    for (const auto& [name, tensor] : own.shadowed)
      live.shadowed.emplace_back(prefix + name, tensor);
    for (const auto& [name, child] : children_of(module)) {
      const Walk::Step step(reader_, name);
      if (child) flatten(*child, prefix + name + ".", live);
    }
    ancestors_.pop_back();
  }

  void flatten(Value root, Saved& saved) {
    const bool is_module = graph_.node_of(root, Kind::module) != nullptr;
    if (!is_module) static_cast<void>(Entries(reader_, root, "a module or a state dict"));
    walk_names(graph_, root, Follow::state, [&](std::string_view name, Value value) {
      if (value.tag == Tag::tensor) saved.tensors.emplace_back(name, value);
      const Node* module = is_module ? graph_.node_of(value, Kind::module) : nullptr;
      if (module) {
        const std::string prefix = name.empty() ? std::string() : std::string(name) + ".";
        saved.modules.emplace_back(prefix, value);
        for_each_member(graph_, *module, "shadowed", [&](std::string_view member, Value tensor) {
          saved.shadowed.emplace_back(prefix + std::string(member), tensor);
        });
      } else if (value.tag != Tag::tensor && value.tag != Tag::none && value.tag != Tag::node) {
        restorer_.unexpected(name);
      }
      return value.tag == Tag::node;
    });
  }

  Reader& reader_;
  const Graph& graph_;
  Restorer& restorer_;
  std::map<std::pair<const Module*, u64>, Plan> plans_;
  std::vector<const Module*> ancestors_;
};

inline void restore_module(Reader& reader, Value value, Module& target) {
  reader.state<ModuleRestorer>().restore(value, target);
}

inline void Adapter<at::Tensor>::restore(Reader& reader, Value value, at::Tensor& target) {
  auto& restorer = reader.state<Restorer>();
  if (!target.defined() || value.tag == Tag::none) return restorer.replace(value, target);
  const u32 flags = reader.state<TensorReader>().entry(value).flags;
  auto& tensors = reader.state<TensorRestorer>();
  if (restorer.phase == Restorer::Phase::check || tensors.is_paired(value, target)) return;
  tensors.match(value, target, {},
                (flags & TensorEntry::requires_grad) != 0 ? TensorRestorer::Autograd::grad
                                                          : TensorRestorer::Autograd::nothing);
  if (restorer.phase == Restorer::Phase::apply) tensors.commit();
}

}  // namespace sealift::core
