#pragma once

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>
#include <sealift/registry/restorer.hpp>
#include <sealift/registry/writer.hpp>

namespace sealift::core {

template <class Derived>
struct AnyBaseOf {
  template <class Base>
    requires(std::is_base_of_v<Base, Derived> && !std::is_same_v<Base, Derived>)
  operator Base() const;
};

struct AnyMember {
  template <class Member>
  operator Member() const;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/// PFR counts each element of a C array as a field. Parentheses, unlike braces, don't spread
/// arguments over an array, so they refuse that count.
template <class T, std::size_t... I>
constexpr bool has_c_array(std::index_sequence<I...> /*fields*/) {
#ifdef __cpp_aggregate_paren_init
  if constexpr (sizeof...(I) > 1) {
    return !requires { T((I, AnyMember{})...); };
  }
#endif
  return false;
}

template <class T>
concept Aggregate = std::is_class_v<T> && std::is_aggregate_v<T> && !requires {
  T{AnyBaseOf<T>{}};
} && !has_c_array<T>(std::make_index_sequence<boost::pfr::tuple_size_v<T>>());

/// A bit-field cannot be detected before PFR fails on it, so this name in the compiler's trace has
/// to give the advice.
template <std::size_t Index, class T>
struct ForBitFieldsWriteADescribeThatCopiesThem {
  using type = boost::pfr::tuple_element_t<Index, T>;
  static constexpr std::string_view name = boost::pfr::get_name<Index, T>();
};

/// An aggregate is a record of its members, by name.
template <class T, class Indices = std::make_index_sequence<boost::pfr::tuple_size_v<T>>>
struct AggregateAdapter;

template <class T, std::size_t... I>
struct AggregateAdapter<T, std::index_sequence<I...>> {
  template <std::size_t Index>
  using Member = typename ForBitFieldsWriteADescribeThatCopiesThem<Index, T>::type;
  template <std::size_t Index>
  static constexpr std::string_view name = ForBitFieldsWriteADescribeThatCopiesThem<Index, T>::name;

  static constexpr bool has_default = (HasDefault<Member<I>> && ...);
  static constexpr bool constant = (Constant<Member<I>> || ...);
  static constexpr bool packable = sizeof...(I) != 0 && has_default &&
                                   std::is_trivially_copyable_v<T> && (Packable<Member<I>> && ...);

  template <class Self, class Visit>
  static void for_each([[maybe_unused]] Self& value, [[maybe_unused]] Visit visit) {
    (visit(name<I>, boost::pfr::get<I>(value)), ...);
  }

  static Value write(Writer& writer, [[maybe_unused]] const T& value) {
    const auto node = writer.builder().open();
    (writer.add(name<I>, boost::pfr::get<I>(value)), ...);
    return writer.close_record(node, names);
  }

  static Value prototype(Builder& builder, const T& value, const void* row) {
    const auto node = builder.open();
    (builder.push(AdapterOf<Member<I>>::prototype(builder, boost::pfr::get<I>(value), row)), ...);
    return builder.close(node, Kind::record, builder.record_type(names));
  }

  static T read(Reader& reader, Value value) {
    RecordReader record(reader, value, type_name<T>);
    start(record);
    T result = construct(record, std::make_index_sequence<constructed>());
    finish(record, result);
    return result;
  }

  static void read_into(Reader& reader, Value value, T& target)
    requires has_default
  {
    RecordReader record(reader, value, type_name<T>);
    start(record);
    finish(record, target);
  }

  static void restore(Reader& reader, Value value, T& target) {
    auto& restorer = reader.state<Restorer>();
    RecordReader record(reader, value, type_name<T>);
    record.version(1);
    for_each(target,
             [&](auto field, auto& member) { restorer.restore_field(record, field, member); });
    restorer.finish_record(record);
  }

 private:
  static constexpr std::string_view names[] = {type_name<T>, name<I>...};

  /// Members up to the last one without a default are read into the initializer. The rest start
  /// from their own initializers, and keep those if the message predates them.
  static constexpr std::size_t constructed = [] {
    std::size_t count = 0;
    ((count = HasDefault<Member<I>> ? count : I + 1), ...);
    return count;
  }();

  template <std::size_t... First>
  static T construct([[maybe_unused]] RecordReader& record,
                     std::index_sequence<First...> /*first*/) {
    if constexpr (sizeof...(First) == 0) {
      return T();
    } else {
      return T{record.read<Member<First>>(name<First>)...};
    }
  }

  static void start(RecordReader& record) {
    record.version(1);
    record.expect(Rows<std::string_view>(names).from(1));
  }

  static void finish(RecordReader& record, [[maybe_unused]] T& target) {
    (read_late<I>(record, target), ...);
    record.finish();
  }

  template <std::size_t Index>
  static void read_late(RecordReader& record, T& target) {
    if constexpr (Index >= constructed)
      record.read_into(name<Index>, boost::pfr::get<Index>(target));
  }
};

#pragma GCC diagnostic pop

template <class T>
struct UnsupportedAdapter {
  static_assert(never<T>, R"(

sealift cannot serialize this type on its own. Write one function, next to the type:

    void describe(sealift::Fields& fields, MyType& value) {
      fields("name", value.name)("other", value.other);
    }

Aggregates need no code, unless they have base classes, C arrays or bit-fields. Raw pointers are
not supported: use smart ones. Tensors, modules and optimizers need <sealift/torch.hpp>.
)");
  static Value write(Writer&, const T&);
  static T read(Reader&, Value);
};

template <class T>
auto select_fallback() {
  if constexpr (Aggregate<T>) {
    return std::type_identity<AggregateAdapter<T>>();
  } else {
    return std::type_identity<UnsupportedAdapter<T>>();
  }
}

template <class T>
struct Adapter : decltype(select_fallback<T>())::type {};

}  // namespace sealift::core
