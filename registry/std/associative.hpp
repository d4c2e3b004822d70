#pragma once

#include <algorithm>
#include <sealift/registry/std/sequences.hpp>

namespace sealift::core {

/// Visits a set or map in an order that depends on its contents alone. A hash table's own order
/// depends on its history.
template <class T, class KeyOf, class Visit>
void for_each_in_order(const T& container, KeyOf key_of, Visit visit) {
  using Key = typename T::key_type;
  using Element = typename T::value_type;
  if constexpr (
      requires(const Key& key, typename T::hasher) { key < key; } &&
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

template <class T>
void require_distinct(const Reader& reader, const T& container, std::size_t saved) {
  if (container.size() == saved) return;
  reader.fail(ErrorKind::mismatch,
              {"only ", container.size(), " of the message's ", saved, " keys are distinct"});
}

template <class T, class Key>
concept KeyedBy = std::is_same_v<typename T::key_type, Key> && requires { typename T::node_type; };

/// std::set, multiset and their unordered kin.
template <template <class...> class Set, class Key, class... Rest>
  requires KeyedBy<Set<Key, Rest...>, Key> &&
           std::is_same_v<typename Set<Key, Rest...>::value_type, Key>
struct Adapter<Set<Key, Rest...>> {
  using T = Set<Key, Rest...>;

  static Value write(Writer& writer, const T& set) {
    const auto node = writer.builder().open();
    u64 i = 0;
    for_each_in_order(
        set, [](const Key& key) -> const Key& { return key; },
        [&](const Key& key) { writer.add(i++, key); });
    return writer.builder().close(node, Kind::set);
  }

  static T read(Reader& reader, Value value) {
    Items items(reader, value);
    reader.decoder().budget().charge(items.size(), sizeof(Key) + 4 * sizeof(void*));
    T set;
    for (u64 i = 0; i < items.size(); ++i) set.insert(set.end(), read_item<Key>(reader, items, i));
    require_distinct(reader, set, items.size());
    return set;
  }
};

/// std::map, multimap and their unordered kin.
template <template <class...> class Map, class Key, class Mapped, class... Rest>
  requires KeyedBy<Map<Key, Mapped, Rest...>, Key> &&
           std::is_same_v<typename Map<Key, Mapped, Rest...>::mapped_type, Mapped>
struct Adapter<Map<Key, Mapped, Rest...>> {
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

  static T read(Reader& reader, Value value) {
    const Entries entries(reader, value, "a dict");
    reader.decoder().budget().charge(entries.size(), sizeof(Element) + 4 * sizeof(void*));
    T map;
    for (u32 i = 0; i < entries.size(); ++i) {
      Key key = read_key(reader, entries, i);
      const Walk::Step step(reader, label(key, i));
      Mapped mapped = reader.read<Mapped>(entries.value(i));
      map.emplace_hint(map.end(), std::move(key), std::move(mapped));
    }
    require_distinct(reader, map, entries.size());
    return map;
  }

  /// Only maps with distinct keys can be matched by key.
  static void restore(Reader& reader, Value value, T& target)
    requires requires { typename T::insert_return_type; }
  {
    auto& restorer = reader.state<Restorer>();
    if (target.empty()) return restorer.replace(value, target);
    const bool reporting = restorer.phase == Restorer::Phase::check;
    const Entries entries(reader, value, "a dict");
    Seen matched;
    for (u32 i = 0; i < entries.size(); ++i) {
      const Key key = read_key(reader, entries, i);
      const Walk::Step step(reader, label(key, i));
      if (const auto found = target.find(key); found != target.end()) {
        matched.add(&*found);
        restorer.restore(entries.value(i), found->second);
      } else if (reporting) {
        restorer.report.unexpected.push_back(reader.location());
      }
    }
    u64 i = 0;
    for (const Element& element : target) {
      const Walk::Step step(reader, label(element.first, i++));
      if (reporting && !matched.contains(&element))
        restorer.report.missing.push_back(reader.location());
    }
  }

 private:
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
