#pragma once

#include <sealift/registry/torch/adapters.hpp>

namespace sealift::core {

/// Optimizers and schedulers name their own class in a message, so a pointer to one needs neither a
/// box nor a registration. Their adapter has the hierarchy's `Root`, and `make` to build one.
template <class T>
concept SelfNaming = requires { typename AdapterOf<T>::Root; };

template <class Pointer, class T = typename Pointer::element_type>
struct SelfNamingPointerAdapter {
  static constexpr bool required = true;

  static Value write(Writer& writer, const Pointer& pointer) {
    return pointer ? writer.write(*pointer) : Value{};
  }

  static void restore(Reader& reader, Value value, Pointer& target) {
    auto& restorer = reader.state<Restorer>();
    if (!target) return restorer.replace(value, target);
    if (value.tag == Tag::none) return restorer.refuse_to_erase(value);
    AdapterOf<T>::restore(reader, value, *target);
  }
};

template <SelfNaming T>
struct Adapter<std::unique_ptr<T>> : SelfNamingPointerAdapter<std::unique_ptr<T>> {
  static std::unique_ptr<T> read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return nullptr;
    auto made = AdapterOf<T>::make(reader, value);
    if (!dynamic_cast<T*>(made.get())) reader.fail_found(demangle(typeid(T)), value);
    return std::unique_ptr<T>(dynamic_cast<T*>(made.release()));
  }
};

template <class Root>
struct Made final : Walk::State {
  explicit Made(Reader& /*reader*/) {}
  Memo<std::shared_ptr<Root>> objects;
};

template <SelfNaming T>
struct Adapter<std::shared_ptr<T>> : SelfNamingPointerAdapter<std::shared_ptr<T>> {
  static std::shared_ptr<T> read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return nullptr;
    using Root = typename AdapterOf<T>::Root;
    auto& made = reader.state<Made<Root>>().objects;
    if (!made.find(value.identity())) made.add(value.identity(), AdapterOf<T>::make(reader, value));
    auto pointer = std::dynamic_pointer_cast<T>(*made.find(value.identity()));
    if (!pointer) reader.fail_found(demangle(typeid(T)), value);
    return pointer;
  }
};

}  // namespace sealift::core
