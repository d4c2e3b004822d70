#pragma once

#include <algorithm>
#include <sealift/registry/std/sequences.hpp>

namespace sealift::core {

template <class T>
concept Hashed = requires { typename T::hasher; };

/// Visits a set or map in an order that depends on its contents alone. A hash table's own order
/// depends on its history.
template <class T, class KeyOf, class Visit>
void for_each_in_order(const T& container, KeyOf key_of, Visit visit) {
  using Key = typename T::key_type;
  using Element = typename T::value_type;
  if constexpr (
      Hashed<T> && requires(const Key& key) { key < key; } &&
      !requires { typename Key::element_type; }) {
    Table<const Element*> sorted;
    for (const Element& element : container) sorted.push_back(&element);
    std::stable_sort(sorted.begin(), sorted.end(),
                     [&](const Element* a, const Element* b) { return key_of(*a) < key_of(*b); });
    for (const Element* element : sorted) visit(*element);
  } else {
    for (const Element& element : container) visit(element);
  }
}

/// What sets and maps share. They are read into the target, whose comparator or hasher is kept.
template <class T>
struct KeyedAdapter {
  static T read(Reader& reader, Value value) { return read_ordered<T>(reader, value); }

  static void check(Reader& reader, Value value, const T& target) {
    T scratch = [&] {
      if constexpr (Hashed<T>) {
        return T(0, target.hash_function(), target.key_eq(), target.get_allocator());
      } else {
        return T(target.key_comp(), target.get_allocator());
      }
    }();
    Adapter<T>::read_into(reader, value, scratch);
  }

 protected:
  /// Replaces the contents with `count` elements, which `insert(i)` adds.
  template <class Insert>
  static void refill(Reader& reader, T& target, u64 count, Insert insert) {
    if constexpr (Hashed<T>) {
      require_function(reader, target.hash_function());
      require_function(reader, target.key_eq());
    } else {
      require_function(reader, target.key_comp());
    }
    reader.decoder().budget().charge(count, sizeof(typename T::value_type) + 4 * sizeof(void*));
    target.clear();
    for (u64 i = 0; i < count; ++i) insert(i);
    if (target.size() == count) return;
    reader.fail(ErrorKind::mismatch,
                {"only ", target.size(), " of the message's ", count, " keys are distinct"});
  }
};

template <class T, class Key>
concept KeyedBy = std::is_same_v<typename T::key_type, Key> && requires { typename T::node_type; };

/// std::set, multiset and their unordered kin.
template <template <class...> class Set, class Key, class... Rest>
  requires KeyedBy<Set<Key, Rest...>, Key> &&
           std::is_same_v<typename Set<Key, Rest...>::value_type, Key>
struct Adapter<Set<Key, Rest...>> : KeyedAdapter<Set<Key, Rest...>> {
  using T = Set<Key, Rest...>;

  static Value write(Writer& writer, const T& set) {
    const auto node = writer.builder().open();
    u64 i = 0;
    for_each_in_order(
        set, [](const Key& key) -> const Key& { return key; },
        [&](const Key& key) { writer.add(i++, key); });
    return writer.builder().close(node, Kind::set);
  }

  static void read_into(Reader& reader, Value value, T& set) {
    Items items(reader, value);
    Adapter::refill(reader, set, items.size(),
                    [&](u64 i) { set.insert(set.end(), read_item<Key>(reader, items, i)); });
  }
};

/// std::map, multimap and their unordered kin.
template <template <class...> class Map, class Key, class Mapped, class... Rest>
  requires KeyedBy<Map<Key, Mapped, Rest...>, Key> &&
           std::is_same_v<typename Map<Key, Mapped, Rest...>::mapped_type, Mapped>
struct Adapter<Map<Key, Mapped, Rest...>> : KeyedAdapter<Map<Key, Mapped, Rest...>> {
  using T = Map<Key, Mapped, Rest...>;
  using Element = typename T::value_type;

  static Value write(Writer& writer, const T& map) {
    const auto node = writer.builder().open();
    u64 i = 0;
    for_each_in_order(
        map, [](const Element& element) -> const Key& { return element.first; },
        [&](const Element& element) {
          const Walk::Step step(writer, label(element.first, i++));
          writer.builder().push(writer.write(element.first));
          writer.builder().push(writer.write(element.second));
        });
    return writer.builder().close(node, Kind::dict);
  }

  static void read_into(Reader& reader, Value value, T& map) {
    const Entries entries(reader, value, "a dict");
    Adapter::refill(reader, map, entries.size(), [&](u64 i) {
      Key key = read_key(reader, entries, static_cast<u32>(i));
      const Walk::Step step(reader, label(key, i));
      Mapped mapped = reader.read<Mapped>(entries.value(static_cast<u32>(i)));
      map.emplace_hint(map.end(), std::move(key), std::move(mapped));
    });
  }

  /// Only maps with distinct keys can be matched by key.
  static void restore(Reader& reader, Value value, T& target)
    requires requires { typename T::insert_return_type; }
  {
    auto& restorer = reader.state<Restorer>();
    const Entries entries(reader, value, "a dict");
    if (target.empty()) return restorer.replace(value, target);
    const bool fits =
        !Packable<Mapped> && restorer.keeps<Mapped>(value) && has_keys(reader, entries, target);
    if (!fits && restorer.may_reshape<Mapped>(value, target))
      return restorer.replace(value, target);
    Seen matched;
    for (u32 i = 0; i < entries.size(); ++i) {
      const Key key = read_key(reader, entries, i);
      const Walk::Step step(reader, label(key, i));
      if (const auto found = target.find(key); found != target.end()) {
        matched.add(&*found);
        restorer.restore(entries.value(i), found->second);
      } else {
        restorer.unexpected();
      }
    }
    u64 i = 0;
    for (const Element& element : target) {
      const Walk::Step step(reader, label(element.first, i++));
      if (!matched.contains(&element)) restorer.missing();
    }
  }

 private:
  static bool has_keys(Reader& reader, const Entries& entries, const T& map) {
    bool same = map.size() == entries.size();
    for (u32 i = 0; same && i < entries.size(); ++i)
      same = map.contains(read_key(reader, entries, i));
    return same;
  }

  /// How errors name an entry: by its key where that is a name or a number, else by position.
  static auto label(const Key& key, [[maybe_unused]] u64 position) {
    if constexpr (std::is_same_v<Key, std::string>) {
      return std::string_view(key);
    } else if constexpr (std::is_integral_v<Key>) {
      return static_cast<u64>(key);
    } else {
      return position;
    }
  }

  static Key read_key(Reader& reader, const Entries& entries, u32 i) {
    const Walk::Step step(reader, i);
    return reader.read<Key>(entries.key(i));
  }
};

}  // namespace sealift::core
