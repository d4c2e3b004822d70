#pragma once

#include <sealift/registry/std/sequences.hpp>
#include <tuple>
#include <utility>

namespace sealift::core {

template <class T, class Indices = std::make_index_sequence<std::tuple_size_v<T>>>
struct TupleAdapter;

template <class T, std::size_t... I>
struct TupleAdapter<T, std::index_sequence<I...>> {
  static constexpr bool has_default = (HasDefault<std::tuple_element_t<I, T>> && ...);
  static constexpr bool constant = (Constant<std::tuple_element_t<I, T>> || ...);

  static Value write(Writer& writer, [[maybe_unused]] const T& value) {
    const auto node = writer.builder().open();
    (writer.add(u64{I}, std::get<I>(value)), ...);
    return writer.builder().close(node, Kind::tuple);
  }

  static T read(Reader& reader, Value value) {
    Items items(reader, value);
    items.require_size(sizeof...(I));
    return T{read_item<std::remove_cv_t<std::tuple_element_t<I, T>>>(reader, items, I)...};
  }

  static void restore(Reader& reader, Value value, [[maybe_unused]] T& target) {
    Items items(reader, value);
    items.require_size(sizeof...(I));
    [[maybe_unused]] const auto restore_one = [&](u64 i, auto& element) {
      const Walk::Step step(reader, i);
      reader.state<Restorer>().restore(items[i], element);
    };
    (restore_one(I, std::get<I>(target)), ...);
  }
};

template <class... Elements>
struct Adapter<std::tuple<Elements...>> : TupleAdapter<std::tuple<Elements...>> {};

template <class First, class Second>
struct Adapter<std::pair<First, Second>> : TupleAdapter<std::pair<First, Second>> {};

}  // namespace sealift::core
