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

/// Fails if read_elements() would, without the memory for them all.
template <Packable Element>
void check_elements(Reader& reader, Items& items) {
  if (has_rows_of(reader, items, row_type<Element>)) return;
  const auto scratch = std::make_unique<Element[]>(1);
  for (u64 i = 0; i < items.size(); ++i) {
    const Walk::Step step(reader, i);
    reader.read_into(items[i], scratch[0]);
  }
}

template <class Range>
std::size_t count_elements(const Range& range) {
  return static_cast<std::size_t>(std::distance(std::begin(range), std::end(range)));
}

/// Restores the elements in place, if there are as many as in the message.
template <class Range>
void restore_sequence(Reader& reader, Value value, Range& range) {
  auto& restorer = reader.state<Restorer>();
  Items items(reader, value);
  if (const std::size_t size = count_elements(range); size != items.size()) {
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

template <class T>
concept HasData = requires(T& sequence) { sequence.data(); };

/// std::vector, deque, list and forward_list.
template <template <class, class> class Sequence, class Element, class Allocator>
  requires SequenceOf<Sequence<Element, Allocator>, Element>
struct Adapter<Sequence<Element, Allocator>> {
  using T = Sequence<Element, Allocator>;

  static Value write(Writer& writer, const T& value) {
    return write_sequence<Element>(writer, value);
  }

  static T read(Reader& reader, Value value) {
    T result;
    read_into(reader, value, result);
    return result;
  }

  static void read_into(Reader& reader, Value value, T& target) {
    Items items(reader, value);
    reader.decoder().budget().charge(items.size(), sizeof(Element));
    target.clear();
    if constexpr (is_contiguous) {
      target.reserve(items.size());
      system::huge_pages_hint(target.data(), items.size() * sizeof(Element));
    }
    if constexpr (Packable<Element> && is_contiguous) {
      target.resize(items.size());
      read_elements(reader, items, target.data());
    } else {
      constexpr bool forward_only = requires { target.before_begin(); };
      for (u64 i = 0; i < items.size(); ++i) {
        if constexpr (forward_only) {
          target.push_front(read_item<Element>(reader, items, i));
        } else {
          target.push_back(read_item<Element>(reader, items, i));
        }
      }
      if constexpr (forward_only) target.reverse();
    }
  }

  static void check(Reader& reader, Value value, const T& /*target*/) {
    if constexpr (Packable<Element>) {
      Items items(reader, value);
      reader.decoder().budget().require(items.size(), sizeof(Element));
      check_elements<Element>(reader, items);
    } else {
      read(reader, value);
    }
  }

  static void restore(Reader& reader, Value value, T& target) {
    auto& restorer = reader.state<Restorer>();
    if constexpr (!Packable<Element>) {
      const bool fits =
          count_elements(target) == Items(reader, value).size() && restorer.keeps<Element>(value);
      if (fits || (!target.empty() && !restorer.may_reshape<Element>(value, target))) {
        return restore_sequence(reader, value, target);
      }
    }
    restorer.replace(value, target);
  }

 private:
  static constexpr bool is_contiguous = !std::is_same_v<Element, bool> && HasData<T>;
};

/// std::array and C arrays.
template <class T, class Element, std::size_t Size>
struct ArrayAdapter {
  static constexpr bool has_default = HasDefault<Element>;
  static constexpr bool constant = Constant<Element>;
  static constexpr bool packable = Packable<Element> && Size != 0 && Size <= 4096;

  static Value write(Writer& writer, const T& value) {
    return write_sequence<Element>(writer, value);
  }

  static void read_into(Reader& reader, Value value, T& target) {
    Items items(reader, value);
    items.require_size(Size);
    read_elements(reader, items, std::data(target));
  }

  static void check(Reader& reader, Value value, const T& /*target*/) {
    Items items(reader, value);
    check_elements<Element>(reader, items);
  }

  static void restore(Reader& reader, Value value, T& target) {
    if constexpr (Packable<Element>) {
      if (Items(reader, value).size() == Size)
        return reader.state<Restorer>().replace(value, target);
    }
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

[[noreturn]] SEALIFT_COLD void fail_without_function(const Reader& reader) {
  reader.fail(ErrorKind::unsupported,
              {"a container's comparator or hasher is not saved, and this one has no default; give "
               "it one in a member's initializer, or build the container and call restore()"});
}

/// Fails if a comparator or hasher is a null pointer or an empty std::function.
template <class Function>
void require_function([[maybe_unused]] const Reader& reader,
                      [[maybe_unused]] const Function& function) {
  if constexpr (std::is_pointer_v<Function> || requires { function.target_type(); }) {
    if (!function) fail_without_function(reader);
  }
}

/// A new container, with its default comparator or hasher.
template <class T>
T read_ordered(Reader& reader, [[maybe_unused]] Value value) {
  if constexpr (std::is_default_constructible_v<T>) {
    T result;
    Adapter<T>::read_into(reader, value, result);
    return result;
  } else {
    fail_without_function(reader);
  }
}

/// std::stack, queue and priority_queue, as the container inside them.
template <template <class...> class Wrapper, class Element, class Container, class... Rest>
  requires std::is_same_v<typename Wrapper<Element, Container, Rest...>::container_type, Container>
struct Adapter<Wrapper<Element, Container, Rest...>> {
  using T = Wrapper<Element, Container, Rest...>;

  static Value write(Writer& writer, const T& value) { return writer.write(value.*Inside::member); }

  static T read(Reader& reader, Value value) { return read_ordered<T>(reader, value); }

  static void read_into(Reader& reader, Value value, T& target) {
    require_order(reader, target);
    (target.*Inside::member).clear();
    // Pushing a heap's elements in their order rebuilds that same heap.
    for (auto&& element : reader.read<Container>(value)) target.push(std::move(element));
  }

  static void check(Reader& reader, Value value, const T& target) {
    require_order(reader, target);
    reader.read<Container>(value);
  }

 private:
  struct Inside : T {
    static constexpr auto member = &Inside::c;
    static const auto& comparator(const T& heap) { return heap.*&Inside::comp; }
  };

  static void require_order([[maybe_unused]] const Reader& reader,
                            [[maybe_unused]] const T& target) {
    if constexpr (sizeof...(Rest) != 0) require_function(reader, Inside::comparator(target));
  }
};

}  // namespace sealift::core
