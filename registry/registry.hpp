#pragma once

#include <atomic>
#include <memory>
#include <sealift/pipeline/codec_set.hpp>
#include <string>
#include <typeinfo>

namespace sealift {
namespace core {

/// Something that a message can name: a codec, a polymorphic type or a module.
class Registration : public Pinned {
 public:
  Registration(std::string_view given_name, const std::type_info& given_type)
      : name(given_name), type(given_type) {}
  virtual ~Registration() = default;

  std::string name;
  const std::type_info& type;
  const Registration* next = nullptr;
};

class CodecRegistration : public Registration {
 public:
  using Registration::Registration;
  virtual std::unique_ptr<Codec> make() const = 0;
};

class TypeRegistration;
template <class T, class... Bases>
class TypeBinding;
class ModuleRegistration;
template <class T, class ConfigOf>
class ModuleBinding;
struct NoConfig {};
class LayerList;

}  // namespace core

/// The names by which messages refer to this program's codecs, polymorphic types and modules.
/// It may be added to while other threads use it.
class Registry final : public core::CodecSet, core::Pinned {
 public:
  constexpr Registry() = default;
  [[gnu::cold]] ~Registry() override {
    for (const auto* entry = newest_.load(); entry;) delete std::exchange(entry, entry->next);
  }

  /// Makes `.codec = name` construct `CodecType(args...)`. A later call replaces an earlier one,
  /// and a built-in codec too.
  template <class CodecType, class... Args>
  Registry& add_codec(std::string_view name, Args... args) {
    if (name.empty() || name == core::no_codec || name.find('\0') != std::string_view::npos ||
        name.size() > core::Preamble::longest_codec_name) {
      core::fail(ErrorKind::invalid,
                 {"a codec's name needs 1 to 32 bytes and cannot be 'none', but is '", name, "'"});
    }
    auto create = [=] { return std::make_unique<CodecType>(args...); };
    struct Entry final : core::CodecRegistration {
      Entry(std::string_view codec_name, decltype(create) function)
          : CodecRegistration(codec_name, typeid(CodecType)), create_codec(std::move(function)) {}
      std::unique_ptr<Codec> make() const override { return create_codec(); }
      decltype(create) create_codec;
    };
    return push(std::make_unique<Entry>(name, std::move(create)));
  }

  /// Lets a `T` travel through smart pointers to any of `Bases`. To rename a type, add it under
  /// the old name and then the new one: both are read, and the last is written.
  template <class T, class... Bases>
  Registry& add_type(std::string_view name) {
    return add_unique<core::TypeRegistration>(
        std::make_unique<core::TypeBinding<T, Bases...>>(name));
  }

  /// Lets load() rebuild a LibTorch module as `T(config)`. `config_of` is a pointer to the member
  /// that holds the config, or a function of the module; leave it out for `T()`.
  template <class T, class ConfigOf = core::NoConfig>
  Registry& add_module(std::string_view name, ConfigOf config_of = {}) {
    return add_unique<core::ModuleRegistration>(
        std::make_unique<core::ModuleBinding<T, ConfigOf>>(name, std::move(config_of)));
  }

  /// The newest entry of that kind with the given name or type, or null.
  template <class Kind>
  const Kind* find(std::string_view name) const {
    return find_if<Kind>([&](const core::Registration& entry) { return entry.name == name; });
  }
  template <class Kind>
  const Kind* find(const std::type_info& type) const {
    return find_if<Kind>([&](const core::Registration& entry) { return entry.type == type; });
  }

  [[gnu::cold]] std::unique_ptr<Codec> make_codec(std::string_view name) const override {
    const auto* entry = find<core::CodecRegistration>(name);
    return entry ? entry->make() : nullptr;
  }

 private:
  friend core::LayerList;

  template <class Kind, class Matches>
  const Kind* find_if(Matches matches) const {
    for (const auto* entry = newest_.load(); entry; entry = entry->next) {
      if (!matches(*entry)) continue;
      if (const auto* found = dynamic_cast<const Kind*>(entry)) return found;
    }
    return nullptr;
  }

  template <class Kind>
  Registry& add_unique(std::unique_ptr<core::Registration> entry) {
    const core::Registration* holder = find<Kind>(entry->name);
    if (entry->name.empty() || (holder && holder->type != entry->type)) {
      core::fail(ErrorKind::invalid,
                 {"the name '", entry->name, "' is empty, or registered for another type"});
    }
    return push(std::move(entry));
  }

  Registry& push(std::unique_ptr<core::Registration> owned) {
    core::Registration* entry = owned.release();
    while (!newest_.compare_exchange_weak(entry->next, entry)) {
    }
    return *this;
  }

  std::atomic<const core::Registration*> newest_{nullptr};
};

/// The registry that is used where options name no other.
[[gnu::visibility("default")]] inline Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: exit handlers may still save.
  return *instance;
}

}  // namespace sealift
