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

  static void restore(Reader& reader, Value value, std::optional<T>& target) {
    auto& restorer = reader.state<Restorer>();
    target ? restorer.restore(reader.unbox(value), *target) : restorer.replace(value, target);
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

/// The alternative is found by its type's name, so that alternatives may be added and reordered.
/// The index only decides between alternatives of one name, such as two vectors.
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
    return builder.close(node, Kind::variant, builder.type(builder.intern(name(value.index()))));
  }

  static T read(Reader& reader, Value value) {
    const Node& node = reader.node(value, Kind::variant, "a variant");
    return read_from<0>(reader, choose(reader, node), reader.graph().child(node, 0));
  }

  static void restore(Reader& reader, Value value, T& target) {
    auto& restorer = reader.state<Restorer>();
    const Node& node = reader.node(value, Kind::variant, "a variant");
    if (choose(reader, node) != target.index()) return restorer.replace(value, target);
    std::visit([&](auto& held) { restorer.restore(reader.graph().child(node, 0), held); }, target);
  }

 private:
  template <class Alternative>
  static std::string_view name_of() {
    if constexpr (std::is_arithmetic_v<Alternative>) {
      return number_name(Adapter<Alternative>::number);
    } else {
      return std::is_same_v<Alternative, std::string> ? "string" : type_name<Alternative>;
    }
  }

  static std::string_view name(std::size_t i) {
    const std::string_view names[] = {name_of<Alternatives>()...};
    return names[i];
  }

  static std::size_t choose(const Reader& reader, const Node& node) {
    const std::string_view saved = reader.graph().type_name(node);
    const u64 index = reader.graph().child(node, 1).word;
    if (index < sizeof...(Alternatives) && name(index) == saved) return index;
    std::size_t found = 0;
    std::size_t matches = 0;
    for (std::size_t i = 0; i < sizeof...(Alternatives); ++i) {
      if (name(i) == saved) found = i;
      if (name(i) == saved) ++matches;
    }
    if (matches != 1) {
      reader.fail(ErrorKind::mismatch, {"the message holds the alternative '", saved,
                                        "', and the variant has ", matches, " of that name"});
    }
    return found;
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
