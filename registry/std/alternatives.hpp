#pragma once

#include <optional>
#include <sealift/registry/restorer.hpp>
#include <sealift/registry/std/scalars.hpp>
#include <variant>

namespace sealift::core {

template <class T>
struct Adapter<std::optional<T>> {
  static constexpr bool nullable = true;
  static constexpr bool required = Required<T>;

  static Value write(Writer& writer, const std::optional<T>& value) {
    if (!value) return {};
    if constexpr (!Nullable<T>) return writer.write(*value);
    // The box tells an optional that holds a null pointer from one that holds nothing.
    const auto box = writer.builder().open();
    writer.builder().push(writer.write(*value));
    return writer.builder().close(box, Kind::box);
  }

  static std::optional<T> read(Reader& reader, Value value) {
    if (reader.prepare<T>(value).tag == Tag::none) return std::nullopt;
    return std::optional<T>(std::in_place, reader.read<T>(reader.unbox(value)));
  }

  static void read_into(Reader& reader, Value value, std::optional<T>& target) {
    if (reader.prepare<T>(value).tag == Tag::none) return target.reset();
    if constexpr (HasDefault<T> && std::is_move_assignable_v<T>) {
      reader.read_into(reader.unbox(value), target ? *target : target.emplace());
    } else {
      target.emplace(reader.read<T>(reader.unbox(value)));
    }
  }

  static void restore(Reader& reader, Value value, std::optional<T>& target) {
    auto& restorer = reader.state<Restorer>();
    if (!target) return restorer.replace(value, target);
    if (reader.prepare<T>(value).tag == Tag::none || !restorer.keeps<T>(value)) {
      return restorer.replace_sparing_modules(value, target);
    }
    restorer.restore(reader.unbox(value), *target);
  }
};

template <>
struct Adapter<std::monostate> {
  static constexpr bool nullable = true;

  static Value write(Writer& /*writer*/, std::monostate /*value*/) { return {}; }
  static std::monostate read(Reader& reader, Value value) {
    if (reader.resolve(value).tag != Tag::none) reader.fail_found("no value", value);
    return {};
  }
};

/// A demangled name without its namespaces, and without what the platforms spell differently.
SEALIFT_COLD std::string unqualified(std::string_view name) {
  std::string plain;
  Table<std::size_t> starts;  // Of the name that is being read, at each level of brackets.
  starts.push_back(0);
  for (std::size_t i = 0; i < name.size(); ++i) {
    const char letter = name[i];
    if (letter == ':') plain.erase(starts.back());
    if (letter == ':' || letter == ' ') continue;
    plain.push_back(letter);
    if (plain.ends_with("longlong")) plain.erase(plain.size() - 4);
    if (letter == '<' || letter == '(') starts.push_back(plain.size());
    if (letter == ',') starts.back() = plain.size();
    if ((letter == '>' || letter == ')') && starts.size() > 1) starts.truncate(starts.size() - 1);
  }
  return plain;
}

/// Which of `names` a saved variant holds. Its index only decides between equal names. A type may
/// have moved to another namespace, if that leaves no doubt.
SEALIFT_OUTLINE std::size_t choose_alternative(const Reader& reader, const Node& node,
                                               Rows<std::string> names) {
  const std::string_view saved = reader.graph().type_name(node);
  const u64 index = reader.graph().child(node, 1).word;
  if (index < names.size() && names[index] == saved) return index;
  std::size_t found = 0;
  std::size_t matches = 0;
  for (const bool exactly : {true, false}) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (exactly ? names[i] != saved : unqualified(names[i]) != unqualified(saved)) continue;
      found = i;
      ++matches;
    }
    if (matches == 1) return found;
    if (matches != 0) break;
  }
  reader.fail(ErrorKind::mismatch, {"the message holds the alternative '", saved,
                                    "', and the variant has ", matches, " of that name"});
}

/// The alternative is found by its type's name, so that alternatives may be added and reordered.
template <class... Alternatives>
struct Adapter<std::variant<Alternatives...>> {
  using T = std::variant<Alternatives...>;
  static constexpr bool has_default = HasDefault<std::variant_alternative_t<0, T>>;

  static Value write(Writer& writer, const T& value) {
    if (value.valueless_by_exception())
      writer.fail(ErrorKind::invalid, {"the variant has no value"});
    Builder& builder = writer.builder();
    const auto node = builder.open();
    builder.push(std::visit([&](const auto& held) { return writer.write(held); }, value));
    builder.push({Tag::integer, value.index()});
    return builder.close(node, Kind::variant, builder.type(builder.intern(names()[value.index()])));
  }

  static T read(Reader& reader, Value value) {
    const Node& node = reader.node(value, Kind::variant, "a variant");
    return read_from<0>(reader, choose_alternative(reader, node, names()),
                        reader.graph().child(node, 0));
  }

  static void restore(Reader& reader, Value value, T& target) {
    auto& restorer = reader.state<Restorer>();
    const Node& node = reader.node(value, Kind::variant, "a variant");
    const std::size_t index = choose_alternative(reader, node, names());
    const bool keeps[] = {restorer.keeps<Alternatives>(value)...};
    if (index != target.index() || !keeps[index]) {
      return restorer.replace_sparing_modules(value, target);
    }
    std::visit([&](auto& held) { restorer.restore(reader.graph().child(node, 0), held); }, target);
  }

 private:
  template <class Alternative>
  static std::string name_of() {
    if constexpr (std::is_arithmetic_v<Alternative>) {
      return number_name(Adapter<Alternative>::number);
    } else {
      return std::is_same_v<Alternative, std::string> ? "string" : demangle(typeid(Alternative));
    }
  }

  static Rows<std::string> names() {
    // Never destroyed: exit handlers may still save.
    static const auto* const all =
        new std::string[sizeof...(Alternatives)]{name_of<Alternatives>()...};
    return {all, sizeof...(Alternatives)};
  }

  template <std::size_t I>
  static T read_from(Reader& reader, std::size_t index, Value value) {
    if constexpr (I + 1 < sizeof...(Alternatives)) {
      if (index != I) return read_from<I + 1>(reader, index, value);
    }
    return T(std::in_place_index<I>, reader.read<std::variant_alternative_t<I, T>>(value));
  }
};

}  // namespace sealift::core
