#pragma once

#include <torch/nn/modules/container/moduledict.h>

#include <functional>
#include <sealift/registry/torch/quiet_init.hpp>

namespace sealift::core {

/// How to record a class of module, and to build it again.
class ModuleRegistration : public Registration {
 public:
  using Registration::Registration;

  virtual Value write_config(Writer& writer, const Module& module) const = 0;
  virtual std::shared_ptr<Module> build(Reader& reader, Value config) const = 0;
  /// False if the class cannot be assigned.
  virtual bool assign(Module& to, Module& from) const = 0;
  /// Empty if LibTorch cannot put the class in a Sequential.
  virtual torch::nn::AnyModule to_any(const std::shared_ptr<Module>& module) const = 0;
  /// The member through which a built-in layer uses its parameter `name`, or null.
  virtual at::Tensor* member(Module& /*module*/, std::string_view /*name*/) const {
    return nullptr;
  }

  /// Starts empty, and takes any children or parameters.
  bool is_container = false;
};

template <class Result, class Class, class... Args>
  requires(std::is_copy_constructible_v<Result> &&
           ((!std::is_lvalue_reference_v<Args> || std::is_const_v<std::remove_reference_t<Args>>) &&
            ...))
void fits_any_module(Result (Class::*forward)(Args...));

template <class T>
class ModuleRegistrationFor : public ModuleRegistration {
  static_assert(std::derived_from<T, Module>,
                "add_module<T> needs a torch::nn::Module or its holder");

 public:
  explicit ModuleRegistrationFor(std::string_view given_name)
      : ModuleRegistration(given_name, typeid(T)) {}

  bool assign(Module& to, Module& from) const override {
    if constexpr (std::is_move_assignable_v<T>)
      dynamic_cast<T&>(to) = std::move(dynamic_cast<T&>(from));
    return std::is_move_assignable_v<T>;
  }

  torch::nn::AnyModule to_any(
      [[maybe_unused]] const std::shared_ptr<Module>& module) const override {
    if constexpr (requires { fits_any_module(&T::forward); }) {
      return torch::nn::AnyModule(std::dynamic_pointer_cast<T>(module));
    } else {
      return {};
    }
  }

 protected:
  /// `T(make_args()...)`. The arguments may be made twice.
  template <class... MakeArgs>
  static std::shared_ptr<Module> construct(Reader& reader, MakeArgs... make_args) {
    const auto attempt = [&](bool may_skip, auto&&... args) -> std::shared_ptr<Module> {
      const QuietInit quiet(reader, may_skip);
      auto made = std::make_shared<T>(std::forward<decltype(args)>(args)...);
      return quiet.is_faithful() ? std::move(made) : nullptr;
    };
    std::shared_ptr<Module> made = attempt(true, make_args()...);
    return made ? made : attempt(false, make_args()...);
  }
};

template <class T>
struct Unheld {
  using type = T;
};
template <ModuleHolder T>
struct Unheld<T> {
  using type = typename T::ContainedType;
};

template <class Given, class ConfigOf>
class ModuleBinding final : public ModuleRegistrationFor<typename Unheld<Given>::type> {
  using T = typename Unheld<Given>::type;
  static constexpr bool has_config = !std::is_same_v<ConfigOf, NoConfig>;

 public:
  ModuleBinding(std::string_view given_name, ConfigOf config_of)
      : ModuleRegistrationFor<T>(given_name), config_of_(std::move(config_of)) {}

  Value write_config([[maybe_unused]] Writer& writer,
                     [[maybe_unused]] const Module& module) const override {
    if constexpr (has_config) {
      const Writer::Transient transient(writer);
      return writer.write(std::invoke(config_of_, dynamic_cast<const T&>(module)));
    } else {
      return {};
    }
  }

  std::shared_ptr<Module> build(Reader& reader, Value config) const override {
    if constexpr (has_config) {
      using Config = std::remove_cvref_t<std::invoke_result_t<const ConfigOf&, const T&>>;
      static_assert(std::is_constructible_v<T, Config>,
                    "add_module<T>(name, config_of) needs a constructor T(config)");
      return this->construct(reader, [&] { return reader.read<Config>(config); });
    } else {
      static_assert(std::is_default_constructible_v<T>,
                    "This module's constructor takes a config. Keep it in a member, and write "
                    "add_module<T>(name, &T::config).");
      if (config.tag != Tag::none) reader.fail_found("no config", config);
      return this->construct(reader);
    }
  }

 private:
  ConfigOf config_of_;
};

#ifdef SEALIFT_EXTERN_LAYERS
#define SEALIFT_LAYERS_LINKAGE
#else
#define SEALIFT_LAYERS_LINKAGE inline
#endif

/// LibTorch's own layers, from layers.hpp.
SEALIFT_LAYERS_LINKAGE const Registry& builtin_layers();

/// Finds the registrations of modules, remembering them for one walk.
class ModuleTypes final : public Walk::State {
 public:
  explicit ModuleTypes(const Walk& walk) : registry_(walk.registry()) {}

  const ModuleRegistration* of(const Module& module) {
    const std::type_info& type = typeid(module);
    const auto* known = found_.find(&type);
    return known ? *known : found_.add(&type, look_up(type));
  }

  const ModuleRegistration* of(const Graph& graph, const Node& node) {
    const Type* type = &graph.types[node.type];
    const auto* known = found_.find(type);
    return known ? *known : found_.add(type, look_up(graph.type_name(node)));
  }

 private:
  template <class Key>
  const ModuleRegistration* look_up(const Key& key) const {
    const auto* own = registry_.find<ModuleRegistration>(key);
    return own ? own : builtin_layers().find<ModuleRegistration>(key);
  }

  const Registry& registry_;
  Memo<const ModuleRegistration*> found_;
};

/// A ModuleDict keeps an entry registered after it is popped.
inline std::vector<std::pair<std::string, std::shared_ptr<Module>>> children_of(
    const Module& module) {
  const auto* dict = module.as<torch::nn::ModuleDictImpl>();
  return dict ? dict->items() : module.named_children().pairs();
}

/// A module's own tensors. Assigning `layer->weight = other`, the usual way to tie weights, leaves
/// the registered parameter behind: unused, but still in parameters() and so in optimizers. The
/// member counts as the parameter, and the registered one as shadowed.
struct OwnTensors {
  using Named = std::vector<std::pair<std::string, at::Tensor>>;

  Named parameters;
  Named buffers;
  Named shadowed;

  OwnTensors(const Module& module, const ModuleRegistration* type) {
    for (const auto& item : module.*Inside::parameters) {
      const at::Tensor* member =
          type ? type->member(const_cast<Module&>(module), item.key()) : nullptr;
      const at::Tensor& used = member ? *member : item.value();
      if (used.defined()) parameters.emplace_back(item.key(), used);
      if (item->defined() && !used.is_same(*item)) shadowed.emplace_back(item.key(), *item);
    }
    for (const auto& item : module.named_buffers(false)) buffers.emplace_back(item.key(), *item);
  }

 private:
  /// named_parameters() would copy a hash table for every module.
  struct Inside : Module {
    static constexpr auto parameters = &Inside::parameters_;
  };
};

}  // namespace sealift::core
