#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/parameterdict.h>
#include <torch/nn/modules/container/parameterlist.h>
#include <torch/nn/modules/container/sequential.h>

#include <map>
#include <optional>
#include <sealift/graph/compare.hpp>
#include <sealift/registry/torch/module_graph.hpp>

namespace sealift::core {

/// Rebuilds modules. A constructor makes its own children and parameters and keeps handles to them,
/// so the saved state goes into those objects, and they then stand for the saved ones.
class ModuleReader final : public Walk::State {
 public:
  explicit ModuleReader(Reader& reader)
      : reader_(reader),
        graph_(reader.graph()),
        types_(reader.state<ModuleTypes>()),
        tensors_(reader.state<TensorReader>()) {}

  std::shared_ptr<Module> module(Value value) {
    const Node& node = reader_.node(value, Kind::module, "a module");
    if (!modules_.find(value.word)) build_owner(value);
    if (const auto* known = modules_.find(value.word)) return *known;
    if (!started_.add(value.word))
      reader_.fail(ErrorKind::unsupported, {"a module's config contains the module"});
    const ModuleRegistration* type = types_.of(graph_, node);
    if (!type) fail_unregistered(node);
    std::shared_ptr<Module> made = build(*type, node);
    Later later;
    fill(made, value, later);
    for (const auto& finish : later) finish();
    return made;
  }

  torch::nn::AnyModule any_module(Value value) {
    const std::shared_ptr<Module> made = module(value);
    const ModuleRegistration* type = types_.of(*made);
    torch::nn::AnyModule any = type ? type->to_any(made) : torch::nn::AnyModule();
    if (any.is_empty()) reader_.fail_found("a registered module with one forward()", value);
    return any;
  }

  at::Tensor tensor(Value value) {
    if (value.tag == Tag::none) return {};
    const TensorEntry& saved = tensors_.entry(value);
    if (!tensors_.find(value)) build_owner(value);
    if (const at::Tensor* known = tensors_.find(value)) return *known;
    if (at::Tensor view = view_of_parameter(value); view.defined()) {
      tensors_.bind(value, view);
      return view;
    }
    at::Tensor made = tensors_.values(saved);
    tensors_.bind(value, made);
    tensors_.read_autograd(saved, made);
    return made;
  }

  /// Lets a live module stand for a saved one.
  void bind(Value value, Module& module) {
    if (modules_.find(value.word)) return;
    const auto shared = module.weak_from_this().lock();
    modules_.add(value.word, std::shared_ptr<Module>(shared, &module));
  }

  /// Whether the tensor belongs to a module that this load does not build.
  bool is_detached_from_its_module(Value value) {
    if (reader_.root() != graph_.root() && !all_owners_)
      all_owners_.emplace(graph_, graph_.root(), types_);
    const Value owner = (all_owners_ ? *all_owners_ : owners()).of(value);
    return owner.tag != Tag::none && !modules_.find(owner.word);
  }

 private:
  /// Steps that may refer to any part of a module, and so wait until all of it is bound.
  using Later = std::vector<std::function<void()>>;

  Owners& owners() {
    if (!owners_) owners_.emplace(graph_, reader_.root(), types_);
    return *owners_;
  }

  /// An object that is met before its module, as in an optimizer that is declared first, must still
  /// be the one that the module's constructor makes.
  void build_owner(Value value) {
    Table<Value> chain;
    for (Value at = owners().of(value); at.tag != Tag::none; at = owners().of(at)) {
      if (started_.contains(at.word) || modules_.find(at.word) || chain.size() == max_depth) break;
      chain.push_back(at);
    }
    for (std::size_t i = chain.size(); i-- > 0;) {
      if (started_.contains(chain[i].word) || !types_.of(graph_, graph_.nodes[chain[i].word]))
        continue;
      const Walk::Step step(reader_, "(its module)");
      module(chain[i]);
    }
  }

  /// A layer's member that was set to a view of a parameter, as in `decoder->weight =
  /// encoder->weight.t()`, must pass its gradient on to that. Undefined for any other tensor.
  at::Tensor view_of_parameter(Value value) {
    constexpr u32 trained = TensorEntry::parameter | TensorEntry::requires_grad;
    const TensorEntry& saved = tensors_.entry(value);
    if (saved.flags != trained || saved.buffer == no_index || saved.extras != no_index ||
        !owners().is_borrowed(value)) {
      return {};
    }
    for (u32 i = 0; i < graph_.tensors.size(); ++i) {
      const TensorEntry& other = graph_.tensors[i];
      const Value candidate{Tag::tensor, i};
      if (other.buffer != saved.buffer || other.flags != trained || other.dtype != saved.dtype ||
          owners().of(candidate).tag == Tag::none) {
        continue;
      }
      const at::Tensor base = tensor(candidate);
      const at::Tensor view = tensors_.values(saved);
      const u64 end =
          at::detail::computeStorageNbytes(view.sizes(), view.strides(), saved.item_size) +
          saved.offset;
      if (!base.is_leaf() || saved.offset < other.offset || end > other.offset + base.nbytes())
        continue;
      if (!base.is_alias_of(view) || !base.is_non_overlapping_and_dense()) {
        reader_.fail(
            ErrorKind::unsupported,
            {"a view of another parameter cannot be rebuilt here; make it in the constructor"});
      }
      const at::AutoGradMode grad_mode(true);
      return base.as_strided(view.sizes(), view.strides(), view.storage_offset());
    }
    return {};
  }

  std::shared_ptr<Module> build(const ModuleRegistration& type, const Node& node) {
    const Walk::Step step(reader_, "config");
    return with_torch(reader_, [&] { return type.build(reader_, graph_.field(node, "config")); });
  }

  void fill(const std::shared_ptr<Module>& module, Value value, Later& later) {
    const Node& node = reader_.node(value, Kind::module, "a module");
    modules_.add(value.word, module);
    sources_.add(module.get(), value);
    const bool training = reader_.read<bool>(graph_.field(node, "training"));
    if (module->is_training() != training) module->train(training);  // Children follow below.
    fill_tensors(module, node, later);
    fill_children(*module, node, later);
    const Value extra = graph_.field(node, "extra");
    if (extra.tag != Tag::none) {
      later.emplace_back([=, this] { read_extra_state(reader_, extra, *module, nullptr); });
    }
  }

  void fill_tensors(const std::shared_ptr<Module>& module, const Node& node, Later& later) {
    const ModuleRegistration* type = types_.of(*module);
    const OwnTensors own(*module, type);
    std::map<std::string_view, at::Tensor> made(own.parameters.begin(), own.parameters.end());
    made.insert(own.buffers.begin(), own.buffers.end());
    std::map<std::string_view, at::Tensor> hidden(own.shadowed.begin(), own.shadowed.end());
    for_each_member(graph_, node, "shadowed", [&](std::string_view name, Value saved) {
      const Walk::Step step(reader_, name);
      if (!hidden.contains(name)) hidden.insert(made.extract(name));  // Tied after construction.
      if (hidden.contains(name)) fill_tensor(hidden.at(name), saved);
    });
    for (const std::string_view field : {"parameters", "buffers"}) {
      for_each_member(graph_, node, field, [&](std::string_view name, Value saved) {
        const Walk::Step step(reader_, name);
        const auto own_tensor = made.extract(name);
        at::Tensor* member = type ? type->member(*module, name) : nullptr;
        if (member && (!own_tensor || tensors_.find(saved))) {
          later.emplace_back([=, this] { *member = tensor(saved); });
        } else if (own_tensor) {
          fill_tensor(own_tensor.mapped(), saved);
        } else if (field == "parameters" && takes_any_parameter(*module)) {
          const at::Tensor parameter = tensor(saved);
          module->register_parameter(std::string(name), parameter, parameter.requires_grad());
        } else {
          fail_not_made(*module);
        }
      });
    }
    for (const auto& [name, unused] : made) {
      at::Tensor* member = type ? type->member(*module, name) : nullptr;
      if (!member) fail_not_saved(*module, name);
      *member = at::Tensor();  // As after `layer->bias = {}`.
    }
  }

  static bool takes_any_parameter(Module& module) {
    return module.as<torch::nn::ParameterListImpl>() || module.as<torch::nn::ParameterDictImpl>();
  }

  void fill_tensor(const at::Tensor& target, Value value) {
    const TensorEntry& saved = tensors_.entry(value);
    const at::Tensor* known = tensors_.find(value);
    if (known && known->is_same(target)) return;
    if (known || sources_.find(target.unsafeGetTensorImpl())) fail_sharing(known != nullptr);
    tensors_.fill(saved, target);
    tensors_.bind(value, target);
    sources_.add(target.unsafeGetTensorImpl(), value);
    tensors_.read_autograd(saved, target);
  }

  void fill_children(Module& module, const Node& node, Later& later) {
    const auto all = children_of(module);
    std::map<std::string_view, std::shared_ptr<Module>> made(all.begin(), all.end());
    for_each_member(graph_, node, "modules", [&](std::string_view name, Value saved) {
      const Walk::Step step(reader_, name);
      const auto child = made.extract(name);
      if (!child || !child.mapped()) return add_child(module, std::string(name), saved);
      fill_child(child.mapped(), saved, later);
    });
    for (const auto& [name, child] : made) {
      if (auto* dict = module.as<torch::nn::ModuleDictImpl>()) {  // Popped after construction.
        dict->pop(std::string(name));
        dict->unregister_module(std::string(name));
      } else if (child && !sources_.find(child.get())) {
        fail_not_saved(module, name);
      }
    }
  }

  void fill_child(const std::shared_ptr<Module>& child, Value value, Later& later) {
    const Node& node = reader_.node(value, Kind::module, "a module");
    const auto* known = modules_.find(value.word);
    if (known && *known == child) return;
    if (known || sources_.find(child.get())) fail_sharing(known != nullptr);
    const ModuleRegistration* saved_type = types_.of(graph_, node);
    if (saved_type ? saved_type->type != typeid(*child)
                   : graph_.type_name(node) != demangle(typeid(*child))) {
      reader_.fail(
          ErrorKind::mismatch,
          {"its parent's constructor makes a ", demangle(typeid(*child)),
           ", but the message has a ", graph_.type_name(node),
           "; choose it through the parent's config, register the class under that name if "
           "it is the same one, or build the model and call sealift::restore"});
    }
    if (saved_type) reconfigure(*saved_type, *child, node);
    fill(child, value, later);
  }

  /// Rebuilds a child that was changed after construction, such as a new head for fine-tuning.
  void reconfigure(const ModuleRegistration& type, Module& child, const Node& node) {
    const Value config = graph_.field(node, "config");
    if (config.tag == Tag::none || reader_.state<Restorer>().is_live(config)) return;
    Writer made(&reader_.registry());
    const Value made_config = type.write_config(made, child);
    if (same_value(made.builder().graph(), made_config, graph_, config)) return;
    const std::shared_ptr<Module> rebuilt = build(type, node);
    // A config from an older version differs only until it has been read.
    const Value rebuilt_config = type.write_config(made, *rebuilt);
    const Graph both = made.builder().graph();
    if (!same_value(both, made_config, both, rebuilt_config) && !type.assign(child, *rebuilt)) {
      reader_.fail(ErrorKind::mismatch,
                   {"its parent's constructor gives it another config than it was saved with"});
    }
  }

  void add_child(Module& parent, const std::string& name, Value value) {
    if (auto* sequential = parent.as<torch::nn::SequentialImpl>()) {
      sequential->push_back(name, any_module(value));
    } else if (auto* list = parent.as<torch::nn::ModuleListImpl>()) {
      list->push_back(module(value));
    } else if (auto* dict = parent.as<torch::nn::ModuleDictImpl>()) {
      dict->update(std::vector{std::pair(name, module(value))});
    } else {
      fail_not_made(parent);
    }
  }

  [[noreturn]] void fail_unregistered(const Node& node) const {
    const std::string_view name = graph_.type_name(node);
    reader_.fail(
        ErrorKind::unsupported,
        {"the module '", name,
         "' is not registered; call sealift::registry().add_module<T>(name, &T::config) "
         "before saving and before loading, or build the model and call sealift::restore"});
  }

  [[noreturn]] void fail_not_made(const Module& module) const {
    reader_.fail(ErrorKind::mismatch,
                 {"the message has this, but the constructor of ", demangle(typeid(module)),
                  " does not register it", torch_versions(graph_)});
  }

  [[noreturn]] void fail_not_saved(const Module& module, std::string_view name) const {
    reader_.fail(ErrorKind::mismatch,
                 {"the constructor of ", demangle(typeid(module)), " registers '", name,
                  "', which the message lacks", torch_versions(graph_)});
  }

  [[noreturn]] void fail_sharing(bool shared_in_message) const {
    reader_.fail(ErrorKind::mismatch,
                 {shared_in_message
                      ? "the message shares this with another part, but the constructor makes a "
                        "separate one; pass it in through the config"
                      : "the constructor shares this with another part, but the message has two",
                  ", or build the model and call sealift::restore"});
  }

  Reader& reader_;
  const Graph& graph_;
  ModuleTypes& types_;
  TensorReader& tensors_;
  std::optional<Owners> owners_;
  std::optional<Owners> all_owners_;
  Memo<std::shared_ptr<Module>> modules_;
  Seen started_;
  Memo<Value> sources_;  ///< What each constructed module or tensor was filled from.
};

inline std::shared_ptr<Module> read_module(Reader& reader, Value value) {
  return reader.state<ModuleReader>().module(value);
}

inline torch::nn::AnyModule read_any_module(Reader& reader, Value value) {
  return reader.state<ModuleReader>().any_module(value);
}

inline at::Tensor Adapter<at::Tensor>::read(Reader& reader, Value value) {
  return reader.state<ModuleReader>().tensor(value);
}

}  // namespace sealift::core
