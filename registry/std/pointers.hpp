// A smart pointer is a box around its pointee. Pointers that share an object share the box, and a
// box names its pointee's type if that is registered.
#pragma once

#include <memory>
#include <sealift/registry/restorer.hpp>
#include <sealift/registry/writer.hpp>

namespace sealift::core {

/// What pointers need of their pointee's most derived type.
class PointeeType {
 public:
  virtual const std::type_info& id() const = 0;
  virtual bool is_constant() const = 0;
  /// The `base` within `object`, or null if that is not this type or one of its listed bases.
  virtual void* cast(void* object, const std::type_info& base) const = 0;
  virtual Value write(Writer& writer, const void* object) const = 0;
  /// A new object that fill() completes. In between, pointers inside it may refer back to it.
  virtual void* create(Reader& reader, Value value) const = 0;
  virtual void fill(Reader& reader, Value value, void* object) const = 0;
  virtual void restore(Reader& reader, Value value, void* object) const = 0;
  virtual std::shared_ptr<void> share(void* object) const = 0;

 protected:
  ~PointeeType() = default;
};

class TypeRegistration : public Registration, public PointeeType {
 public:
  using Registration::Registration;
};

template <class Interface, class T, class... Bases>
class Pointee : public Interface {
  static_assert((std::is_base_of_v<Bases, T> && ...), "add_type<T, Bases...> needs bases of T");

 public:
  using Interface::Interface;

  const std::type_info& id() const override { return typeid(T); }
  bool is_constant() const override { return Constant<T>; }

  void* cast(void* object, const std::type_info& base) const override {
    void* found = base == typeid(T) ? object : nullptr;
    ((found = base == typeid(Bases) ? static_cast<Bases*>(static_cast<T*>(object)) : found), ...);
    return found;
  }

  Value write(Writer& writer, const void* object) const override {
    return writer.write(*static_cast<const T*>(object));
  }

  void* create([[maybe_unused]] Reader& reader, [[maybe_unused]] Value value) const override {
    if constexpr (HasDefault<T>) {
      return new T();
    } else {
      return new T(reader.read<T>(value));
    }
  }

  void fill(Reader& reader, Value value, void* object) const override {
    if constexpr (HasDefault<T>) reader.read_into(value, *static_cast<T*>(object));
  }

  void restore(Reader& reader, Value value, void* object) const override {
    reader.state<Restorer>().restore(value, *static_cast<T*>(object));
  }

  std::shared_ptr<void> share(void* object) const override {
    return std::shared_ptr<T>(static_cast<T*>(object));  // Typed, for enable_shared_from_this.
  }
};

template <class T, class... Bases>
class TypeBinding final : public Pointee<TypeRegistration, T, Bases...> {
 public:
  explicit TypeBinding(std::string_view given_name)
      : Pointee<TypeRegistration, T, Bases...>(given_name, typeid(T)) {}
};

template <class T>
struct UnregisteredPointee final : Pointee<PointeeType, T> {};

/// A pointee as its most derived type.
struct Object {
  const PointeeType* type = nullptr;
  void* address = nullptr;
  std::string_view name;
};

template <class T>
struct PointeeOf {
  static const PointeeType* own_type() {
    if constexpr (std::is_abstract_v<T>) {
      return nullptr;
    } else if constexpr (std::is_polymorphic_v<T> && !lookup::Described<T>) {
      return nullptr;  // A concrete base that is only ever derived from needs no describe().
    } else {
      static const UnregisteredPointee<T> type;
      return &type;
    }
  }

  static Object identify(const Walk& walk, const T& pointee) {
    auto* address = const_cast<T*>(std::addressof(pointee));
    if constexpr (std::is_polymorphic_v<T>) {
      void* whole = dynamic_cast<void*>(address);
      const auto* entry = walk.registry().find<TypeRegistration>(typeid(pointee));
      if (entry && entry->cast(whole, typeid(T))) return {entry, whole, entry->name};
      if (typeid(pointee) != typeid(T) || !own_type()) {
        const std::string derived = demangle(typeid(pointee));
        walk.fail(ErrorKind::unsupported,
                  {derived, " is not registered for pointers to ", demangle(typeid(T)),
                   "; give it a describe() and call sealift::registry().add_type<", derived, ", ",
                   demangle(typeid(T)), ">(\"a name\")"});
      }
    }
    return {own_type(), address, {}};
  }

  /// The type that `value` names, or T if it names none.
  static const PointeeType& saved_type(const Reader& reader, Value value) {
    const Node* box = reader.graph().node_of(value, Kind::box);
    const std::string_view name = box ? reader.graph().type_name(*box) : std::string_view();
    const PointeeType* type =
        name.empty() ? own_type() : reader.registry().find<TypeRegistration>(name);
    if (!type && name.empty()) reader.fail_found("a registered type", value);
    if (!type) {
      reader.fail(ErrorKind::unsupported,
                  {"the type '", name, "' is not registered; call sealift::registry().add_type<T, ",
                   demangle(typeid(T)), ">(\"", name, "\")"});
    }
    return *type;
  }

  static T* cast(const Reader& reader, const PointeeType& type, void* object) {
    void* base = type.cast(object, typeid(T));
    if (!base) {
      reader.fail(ErrorKind::mismatch, {"the message has a ", demangle(type.id()),
                                        ", which is not registered as a ", demangle(typeid(T))});
    }
    return static_cast<T*>(base);
  }
};

class WrittenPointers final : public Walk::State {
 public:
  explicit WrittenPointers(Writer& writer) : writer_(writer) {}

  /// With an `owner`, the object may be met again. Holding it keeps its address from being reused.
  Value write(const Object& object, std::shared_ptr<const void> owner) {
    // A struct and its first member have one address, so the type is part of the identity.
    u64 slot = reinterpret_cast<std::uintptr_t>(object.address);
    for (const Box* known = nullptr; owner && (known = boxes_.find(slot)); slot += u64{1} << 56) {
      if (known->type->id() == object.type->id()) return known->value;
    }
    Builder& builder = writer_.builder();
    const auto box = builder.open();
    if (owner) boxes_.add(slot, {box.value(), object.type, std::move(owner)});
    builder.push(object.type->write(writer_, object.address));
    const u32 type = object.name.empty() ? 0 : builder.type(builder.intern(object.name));
    return builder.close(box, Kind::box, type);
  }

 private:
  struct Box {
    Value value;
    const PointeeType* type;
    std::shared_ptr<const void> owner;
  };

  Writer& writer_;
  Memo<Box> boxes_;
};

class ReadPointers final : public Walk::State {
 public:
  struct Shared {
    const PointeeType* type;
    std::shared_ptr<void> object;
  };

  explicit ReadPointers(Reader& reader) : reader_(reader) {}

  /// A value has identity if it is a node, and not just the prototype of many rows.
  Shared* find(Value value) {
    if (!has_identity(value)) return nullptr;
    Shared* live = live_.find(value.word);
    return live ? live : objects_.find(value.word);
  }
  void add(Value value, Shared shared) {
    if (has_identity(value)) objects_.add(value.word, std::move(shared));
  }

  /// Lets an object in the target stand for a saved one, so that pointers that are read afresh find
  /// it and build no twin. False if either is paired with another.
  bool pair(Value value, const Shared& live) {
    if (const Value* source = sources_.find(live.object.get())) return *source == value;
    if (find(value)) return false;
    sources_.add(live.object.get(), value);
    if (has_identity(value)) live_.add(value.word, live);
    return true;
  }

  /// False if this phase of a restore has been to the object already.
  bool first_visit(const void* object, Value value) {
    const Value* seen = visited_.find(object);
    if (!seen) visited_.add(object, value);
    return !seen || *seen != value;
  }

  void advance() override {
    objects_ = {};
    visited_ = {};
  }

 private:
  bool has_identity(Value value) const { return value.tag == Tag::node && !reader_.is_in_row(); }

  Reader& reader_;
  Memo<Shared> objects_;
  Memo<Shared> live_;
  Memo<Value> sources_;
  Memo<Value> visited_;
};

template <class Pointer, class T = std::remove_const_t<typename Pointer::element_type>>
struct PointerAdapter {
  static constexpr bool nullable = true;

  static Value write_pointer(Writer& writer, const T* pointee, std::shared_ptr<const void> owner) {
    if (!pointee) return {};
    return writer.state<WrittenPointers>().write(PointeeOf<T>::identify(writer, *pointee),
                                                 std::move(owner));
  }

  static void restore(Reader& reader, Value value, Pointer& target) {
    auto& restorer = reader.state<Restorer>();
    if (!target) return restorer.replace(value, target);
    if (value.tag == Tag::none) return restorer.replace_sparing_modules(value, target);
    const Object object = PointeeOf<T>::identify(reader, *target);
    const bool is_live = restorer.is_live(value);
    if (PointeeOf<T>::saved_type(reader, value).id() != object.type->id()) {
      if (!is_live) return restorer.replace_sparing_modules(value, target);
      return restorer.mismatch({"is a ", demangle(object.type->id()), ", but the message has ",
                                reader.describe(value).c_str()});
    }
    auto& pointers = reader.state<ReadPointers>();
    bool in_place =
        is_live || !(std::is_const_v<typename Pointer::element_type> || object.type->is_constant());
    if constexpr (std::is_copy_constructible_v<Pointer>) {
      // Where the two share differently, the message's sharing wins.
      in_place =
          in_place && (pointers.pair(value, {object.type, {target, object.address}}) || is_live);
    }
    if (!in_place) return restorer.replace_sparing_modules(value, target);
    if (pointers.first_visit(object.address, value)) {
      object.type->restore(reader, reader.unbox(value), object.address);
    }
  }
};

template <class T>
struct Adapter<std::shared_ptr<T>> : PointerAdapter<std::shared_ptr<T>> {
  using Of = PointeeOf<std::remove_const_t<T>>;

  static Value write(Writer& writer, const std::shared_ptr<T>& pointer) {
    return Adapter::write_pointer(writer, pointer.get(), pointer);
  }

  static std::shared_ptr<T> read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return nullptr;
    auto& pointers = reader.state<ReadPointers>();
    if (const auto* known = pointers.find(value)) {
      if (!known->object) {
        reader.fail(
            ErrorKind::unsupported,
            {"a cycle leads back to a ", demangle(known->type->id()),
             " before it is built, since it or a member has no default constructor; give it "
             "one, or build the objects and call restore()"});
      }
      return {known->object, Of::cast(reader, *known->type, known->object.get())};
    }
    const PointeeType& type = Of::saved_type(reader, value);
    pointers.add(value, {&type, nullptr});
    const std::shared_ptr<void> object = type.share(type.create(reader, reader.unbox(value)));
    pointers.add(value, {&type, object});
    type.fill(reader, reader.unbox(value), object.get());
    return {object, Of::cast(reader, type, object.get())};
  }
};

/// Expires after loading, unless a shared pointer in the message owns the object too.
template <class T>
struct Adapter<std::weak_ptr<T>> {
  static constexpr bool nullable = true;

  static Value write(Writer& writer, const std::weak_ptr<T>& pointer) {
    return writer.write(pointer.lock());
  }
  static std::weak_ptr<T> read(Reader& reader, Value value) {
    return reader.read<std::shared_ptr<T>>(value);
  }
  static void restore(Reader& reader, Value value, std::weak_ptr<T>& target) {
    auto& restorer = reader.state<Restorer>();
    std::shared_ptr<T> strong = value.tag == Tag::none ? nullptr : target.lock();
    restorer.restore(value, strong);
    if (restorer.phase == Restorer::Phase::apply) target = strong;
  }
};

template <class T>
struct Adapter<std::unique_ptr<T>> : PointerAdapter<std::unique_ptr<T>> {
  using Of = PointeeOf<std::remove_const_t<T>>;

  static Value write(Writer& writer, const std::unique_ptr<T>& pointer) {
    return Adapter::write_pointer(writer, pointer.get(), nullptr);
  }

  static std::unique_ptr<T> read(Reader& reader, Value value) {
    if (value.tag == Tag::none) return nullptr;
    const PointeeType& type = Of::saved_type(reader, value);
    void* object = type.create(reader, reader.unbox(value));
    if (!type.cast(object, typeid(T))) type.share(object);  // Deletes it before cast() throws.
    std::unique_ptr<T> pointer(Of::cast(reader, type, object));
    type.fill(reader, reader.unbox(value), object);
    return pointer;
  }
};

}  // namespace sealift::core
