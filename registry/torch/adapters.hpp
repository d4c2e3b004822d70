// The adapters for tensors and modules, declared before the code that implements them: a tensor
// may belong to a module, and a module's config may hold tensors.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

#include <concepts>
#include <sealift/registry/fields.hpp>
#include <sealift/registry/std/pointers.hpp>

namespace sealift {

/// A module, optimizer or scheduler that inherits this too has state beyond what LibTorch knows of.
class ExtraState {
 public:
  virtual ~ExtraState() = default;
  /// Names the state, as a type's describe() function does.
  virtual void describe(Fields& fields) = 0;
};

namespace core {

using Module = torch::nn::Module;

template <class T>
concept ModuleHolder = std::is_base_of_v<torch::detail::ModuleHolderIndicator, T>;

template <>
struct Adapter<at::Tensor> {
  static inline Value write(Writer& writer, const at::Tensor& tensor);
  static inline at::Tensor read(Reader& reader, Value value);
  static inline void restore(Reader& reader, Value value, at::Tensor& target);
};

inline Value write_module(Writer& writer, const Module& module);
inline std::shared_ptr<Module> read_module(Reader& reader, Value value);
inline torch::nn::AnyModule read_any_module(Reader& reader, Value value);
inline void restore_module(Reader& reader, Value value, Module& target);

/// A module by reference, as `*model`.
template <std::derived_from<Module> T>
struct Adapter<T> {
  static constexpr bool has_default = false;
  static constexpr bool required = true;

  static Value write(Writer& writer, const T& module) { return write_module(writer, module); }
  static void restore(Reader& reader, Value value, T& target) {
    restore_module(reader, value, target);
  }
  static T read(Reader& reader, Value /*value*/) {
    reader.fail(ErrorKind::unsupported, {"a module loads into a holder or a std::shared_ptr"});
  }
};

/// Whatever refers to a module: `Handle` converts the pointers.
template <class T, class Handle>
struct ModuleHandleAdapter {
  static constexpr bool required = true;

  static Value write(Writer& writer, const T& handle) {
    const Module* module = Handle::get(handle);
    return module ? write_module(writer, *module) : Value{};
  }

  static void restore(Reader& reader, Value value, T& target) {
    auto* module = const_cast<Module*>(Handle::get(target));
    auto& restorer = reader.state<Restorer>();
    if (!module) return restorer.replace(value, target);
    if (value.tag == Tag::none) return restorer.refuse_to_erase(value);
    restore_module(reader, value, *module);
  }
};

template <class T>
  requires std::derived_from<T, Module>
struct Adapter<std::shared_ptr<T>>
    : ModuleHandleAdapter<std::shared_ptr<T>, Adapter<std::shared_ptr<T>>> {
  static const Module* get(const std::shared_ptr<T>& pointer) { return pointer.get(); }

  static std::shared_ptr<T> read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return nullptr;
    auto module = std::dynamic_pointer_cast<T>(read_module(reader, value));
    if (!module) reader.fail_found(demangle(typeid(T)), value);
    return module;
  }
};

/// What TORCH_MODULE defines. Its default constructor builds a module, or fails to compile.
template <ModuleHolder T>
struct Adapter<T> : ModuleHandleAdapter<T, Adapter<T>> {
  static constexpr bool has_default = false;

  static const Module* get(const T& holder) { return holder.is_empty() ? nullptr : holder.get(); }

  static T read(Reader& reader, Value value) {
    return T(reader.read<std::shared_ptr<typename T::ContainedType>>(value));
  }
};

template <>
struct Adapter<torch::nn::AnyModule>
    : ModuleHandleAdapter<torch::nn::AnyModule, Adapter<torch::nn::AnyModule>> {
  static const Module* get(const torch::nn::AnyModule& any) {
    return any.is_empty() ? nullptr : any.ptr().get();
  }

  static torch::nn::AnyModule read(Reader& reader, Value value) {
    return value.tag == Tag::none ? torch::nn::AnyModule() : read_any_module(reader, value);
  }
};

/// The field "extra" of a module, optimizer or scheduler: none if it has no ExtraState.
template <class Object>
Value write_extra_state(Writer& writer, const Object& object) {
  auto* extra = const_cast<ExtraState*>(dynamic_cast<const ExtraState*>(&object));
  if (!extra) return {};
  return Fields::write(writer, {}, {}, [&](Fields& fields) { extra->describe(fields); });
}

/// Reads that field, or with a `restorer` restores it.
template <class Object>
void read_extra_state(Reader& reader, Value value, Object& object, Restorer* restorer) {
  auto* extra = dynamic_cast<ExtraState*>(&object);
  if (extra && value.tag != Tag::none) {
    Fields::read(reader, value, "the extra state", restorer,
                 [&](Fields& fields) { extra->describe(fields); });
  } else if (restorer) {
    if (extra) restorer->missing("extra");
    if (value.tag != Tag::none) restorer->unexpected("extra");
  } else if (value.tag != Tag::none) {
    reader.fail(ErrorKind::mismatch, {"the message has extra state, but ", demangle(typeid(object)),
                                      " does not inherit sealift::ExtraState"});
  }
}

}  // namespace core
}  // namespace sealift
