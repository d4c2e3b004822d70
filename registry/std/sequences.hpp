// Containers are recognized by their members, so that none of their headers is needed here.
#pragma once

#include <array>
#include <sealift/registry/restorer.hpp>
#include <sealift/registry/rows.hpp>
#include <sealift/registry/std/scalars.hpp>

namespace sealift::core {

template <class Element, class Range>
Value write_sequence(Writer& writer, const Range& range, Kind kind = Kind::list) {
  if constexpr (Packable<Element> && requires { std::data(range) + 1; }) {
    if (std::size(range) > 1 && std::size(range) * sizeof(Element) >= smallest_packed) {
      return write_rows(writer, row_type<Element>, std::data(range), std::size(range));
    }
  }
  const auto node = writer.builder().open();
  u64 i = 0;
  for (const Element& element : range) writer.add(i++, element);
  return writer.builder().close(node, kind);
}

template <class Element>
Element read_item(Reader& reader, Items& items, u64 i) {
  const Walk::Step step(reader, i);
  return reader.read<Element>(items[i]);
}

/// Reads into as many contiguous elements as there are items.
template <class Element>
void read_elements(Reader& reader, Items& items, Element* elements) {
  if constexpr (Packable<Element>) {
    if (has_rows_of(reader, items, row_type<Element>)) return read_rows(reader, items, elements);
  }
  for (u64 i = 0; i < items.size(); ++i) {
    const Walk::Step step(reader, i);
    reader.read_into(items[i], elements[i]);
  }
}

/// Restores the elements in place, if there are as many as in the message.
template <class Range>
void restore_sequence(Reader& reader, Value value, Range& range) {
  auto& restorer = reader.state<Restorer>();
  Items items(reader, value);
  const auto size = static_cast<std::size_t>(std::distance(std::begin(range), std::end(range)));
  if (size != items.size()) {
    if (restorer.phase != Restorer::Phase::check) return;
    return restorer.mismatch({"has ", size, " elements, but the message has ", items.size()});
  }
  u64 i = 0;
  for (auto& element : range) {
    const Walk::Step step(reader, i);
    restorer.restore(items[i++], element);
  }
}

template <class T, class Element>
concept SequenceOf = std::is_same_v<typename T::value_type, Element> && requires {
  typename T::allocator_type;
} && !requires { typename T::traits_type; } && !requires { typename T::key_type; };

/// std::vector, deque, list and forward_list.
template <template <class, class> class Sequence, class Element, class Allocator>
  requires SequenceOf<Sequence<Element, Allocator>, Element>
struct Adapter<Sequence<Element, Allocator>> {
  using T = Sequence<Element, Allocator>;

  static Value write(Writer& writer, const T& value) {
    return write_sequence<Element>(writer, value);
  }

  static T read(Reader& reader, Value value) {
    Items items(reader, value);
    reader.decoder().budget().charge(items.size(), sizeof(Element));
    T result;
    if constexpr (requires { result.data() + 1; }) {
      result.reserve(items.size());
      system::huge_pages_hint(result.data(), items.size() * sizeof(Element));
    }
    if constexpr (Packable<Element> && requires { result.data() + 1; }) {
      result.resize(items.size());
      read_elements(reader, items, result.data());
    } else {
      constexpr bool forward_only = requires { result.before_begin(); };
      for (u64 i = 0; i < items.size(); ++i) {
        if constexpr (forward_only) {
          result.push_front(read_item<Element>(reader, items, i));
        } else {
          result.push_back(read_item<Element>(reader, items, i));
        }
      }
      if constexpr (forward_only) result.reverse();
    }
    return result;
  }

  static void restore(Reader& reader, Value value, T& target)
    requires(!Packable<Element>)
  {
    if (target.empty()) return reader.state<Restorer>().replace(value, target);
    restore_sequence(reader, value, target);
  }
};

/// std::array and C arrays.
template <class T, class Element, std::size_t Size>
struct ArrayAdapter {
  static constexpr bool has_default = HasDefault<Element>;
  static constexpr bool packable = Packable<Element> && Size != 0 && Size <= 4096;

  static Value write(Writer& writer, const T& value) {
    return write_sequence<Element>(writer, value);
  }

  static void read_into(Reader& reader, Value value, T& target) {
    Items items(reader, value);
    items.require_size(Size);
    read_elements(reader, items, std::data(target));
  }

  static void restore(Reader& reader, Value value, T& target) {
    restore_sequence(reader, value, target);
  }

  static Value prototype(Builder& builder, const T& value, const void* row) {
    const auto node = builder.open();
    for (const Element& element : value) {
      builder.push(AdapterOf<Element>::prototype(builder, element, row));
    }
    return builder.close(node, Kind::list);
  }
};

template <class Element, std::size_t Size>
struct Adapter<Element[Size]> : ArrayAdapter<Element[Size], Element, Size> {};

/// A string literal, or a buffer of text. Zeros at its end are left out.
template <std::size_t Size>
struct Adapter<char[Size]> {
  static Value write(Writer& writer, const char (&value)[Size]) {
    const std::string_view all(value, Size);
    return writer.string(all.substr(0, all.find_last_not_of('\0') + 1));
  }

  static void read_into(Reader& reader, Value value, char (&target)[Size]) {
    const std::string characters = checked(reader, value);
    std::memset(target, 0, Size);
    characters.copy(target, Size);
  }

  static void restore(Reader& reader, Value value, char (&target)[Size]) {
    checked(reader, value);
    if (reader.state<Restorer>().phase == Restorer::Phase::apply) read_into(reader, value, target);
  }

 private:
  static std::string checked(Reader& reader, Value value) {
    auto characters = reader.read<std::string>(value);
    if (characters.size() > Size) {
      reader.fail(ErrorKind::mismatch, {characters.size(), " characters do not fit in ", Size});
    }
    return characters;
  }
};

template <class Element, std::size_t Size>
struct Adapter<std::array<Element, Size>> : ArrayAdapter<std::array<Element, Size>, Element, Size> {
  static std::array<Element, Size> read(Reader& reader, Value value) {
    if constexpr (HasDefault<Element>) {
      std::array<Element, Size> result{};
      Adapter::read_into(reader, value, result);
      return result;
    } else {
      Items items(reader, value);
      items.require_size(Size);
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return std::array<Element, Size>{read_item<Element>(reader, items, I)...};
      }(std::make_index_sequence<Size>());
    }
  }
};

/// std::stack, queue and priority_queue, as the container inside them.
template <template <class...> class Wrapper, class Element, class Container, class... Rest>
  requires std::is_same_v<typename Wrapper<Element, Container, Rest...>::container_type, Container>
struct Adapter<Wrapper<Element, Container, Rest...>> {
  using T = Wrapper<Element, Container, Rest...>;

  static Value write(Writer& writer, const T& value) { return writer.write(value.*Inside::member); }

  static T read(Reader& reader, Value value) {
    T result;
    // Pushing a heap's elements in their order rebuilds that same heap.
    for (auto&& element : reader.read<Container>(value)) result.push(std::move(element));
    return result;
  }

 private:
  struct Inside : T {
    static constexpr auto member = &Inside::c;
  };
};

}  // namespace sealift::core
