#pragma once

#include <string_view>
#include <type_traits>

namespace sealift {

class Fields;

namespace core {

/// Moves a `T` into and out of the graph. Specializations have
///
///     static Value write(Writer&, const T&);
///     static T read(Reader&, Value);
///
/// and, where they apply,
///
///     static void read_into(Reader&, Value, T&);  // reads without moving a T
///     static void restore(Reader&, Value, T&);    // keeps the live objects inside a T
///     static void check(Reader&, Value, const T&);  // fails if read_into() that T would
///     static Value prototype(Builder&, const T&, const void* row);  // for rows of numbers
///     static constexpr bool has_default;  // overrides std::is_default_constructible
///     static constexpr bool nullable;     // writes none when empty, and sees boxes when reading
///     static constexpr bool required;     // an old message that lacks it is an error
///     static constexpr bool constant;     // has constant members, so it is replaced as a whole
///     static constexpr bool packable;     // prototype() can be called
///
/// The primary template, in aggregate.hpp, serves aggregates.
template <class T>
struct Adapter;

template <class T>
struct DescribedAdapter;

namespace lookup {

// This beats a base class's describe(), which would silently leave out the derived fields.
template <class T>
void describe(Fields&, T&) = delete;

template <class T>
concept Described = requires(Fields& fields, T& value) { describe(fields, value); };

template <Described T>
void call_describe(Fields& fields, T& value) {
  describe(fields, value);
}

}  // namespace lookup

template <class T, class Plain = std::remove_cvref_t<T>>
using AdapterOf =
    std::conditional_t<lookup::Described<Plain>, DescribedAdapter<Plain>, Adapter<Plain>>;

template <class T>
concept Nullable = AdapterOf<T>::nullable;
template <class T>
concept Required = AdapterOf<T>::required;
template <class T>
concept Packable = AdapterOf<T>::packable;
template <class T>
concept Constant = std::is_const_v<T> || AdapterOf<T>::constant;

/// Whether a `T` can be made first and read afterwards.
template <class T>
concept HasDefault = std::is_default_constructible_v<T> && !std::is_const_v<T> &&
                     (!requires { AdapterOf<T>::has_default; } || AdapterOf<T>::has_default);

template <class>
inline constexpr bool never = false;

/// A class's name without its namespaces and template arguments, on which compilers agree.
constexpr std::string_view plain_name(std::string_view signature) {
  const std::size_t end = signature.size() - 1;
  std::size_t first = signature.find("T = ") + 4;
  std::size_t last = end;
  int depth = 0;
  for (std::size_t i = first; i < end; ++i) {
    const char letter = signature[i];
    if (letter == '<' && depth++ == 0) last = i;
    if (letter == '>') --depth;
    if (letter == ':' && depth == 0) {
      first = i + 1;
      last = end;
    }
  }
  return signature.substr(first, last - first);
}

template <class T>
constexpr const char* signature_with() {
  return __PRETTY_FUNCTION__;
}

template <class T>
inline constexpr std::string_view type_name = plain_name(signature_with<T>());

}  // namespace core
}  // namespace sealift
