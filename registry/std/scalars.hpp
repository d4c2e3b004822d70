#pragma once

#include <bit>
#include <limits>
#include <sealift/registry/reader.hpp>
#include <sealift/registry/writer.hpp>
#include <string>

namespace sealift::core {

template <class T>
concept Scalar = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= 8;

/// The number that stands for a scalar. Whether `char` has a sign depends on the processor.
template <class T>
auto select_number() {
  if constexpr (std::is_enum_v<T>) {
    return select_number<std::underlying_type_t<T>>();
  } else if constexpr (std::is_same_v<T, char>) {
    return u8{};
  } else {
    return T{};
  }
}

template <class T>
constexpr Number number_of() {
  if (std::is_same_v<T, bool>) return Number::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Number::float32 : Number::float64;
  const Number smallest = std::is_signed_v<T> ? Number::int8 : Number::uint8;
  return static_cast<Number>(static_cast<int>(smallest) + std::countr_zero(sizeof(T)));
}

[[noreturn]] SEALIFT_COLD void fail_number(const Reader& reader, Value value, Number wanted) {
  const bool is_integer = value.tag == Tag::integer || value.tag == Tag::unsigned_integer;
  const bool overflows = value.tag == Tag::float64 && wanted == Number::float32;
  if (!is_integer && !overflows) reader.fail_found(number_name(wanted), value);
  const Piece number = overflows                   ? Piece("the number")
                       : value.tag == Tag::integer ? Piece(static_cast<i64>(value.word))
                                                   : Piece(value.word);
  reader.fail(ErrorKind::mismatch, {number, " does not fit in ", number_name(wanted)});
}

/// A real number from any other number. It may round, as a double that becomes a float must, but
/// an integer has to be exact.
SEALIFT_COLD double convert_real(const Reader& reader, Value value, Number wanted) {
  const bool narrow = wanted == Number::float32;
  if (value.tag == Tag::float32) return std::bit_cast<float>(value.index());
  if (value.tag == Tag::float64) {
    const auto real = std::bit_cast<double>(value.word);
    if (!__builtin_isinf(static_cast<float>(real)) || __builtin_isinf(real)) return real;
  } else if (value.tag == Tag::integer) {
    const auto integer = static_cast<i64>(value.word);
    const i64 exact = i64{1} << (narrow ? 24 : 53);
    if (-exact <= integer && integer <= exact) return static_cast<double>(integer);
  }
  fail_number(reader, value, wanted);
}

template <Scalar T>
struct Adapter<T> {
  using Stored = decltype(select_number<T>());
  static constexpr Number number = number_of<Stored>();
  static constexpr bool packable = true;
  static constexpr Tag tag = number == Number::boolean   ? Tag::boolean
                             : number == Number::float32 ? Tag::float32
                             : number == Number::float64 ? Tag::float64
                                                         : Tag::integer;
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;

  static Value write(Writer& /*writer*/, T value) {
    if constexpr (std::is_floating_point_v<T>) {
      return {tag, std::bit_cast<Bits>(value)};
    } else {
      const auto word = static_cast<u64>(static_cast<Stored>(value));
      return {number == Number::uint64 && word >> 63 != 0 ? Tag::unsigned_integer : tag, word};
    }
  }

  static T read(Reader& reader, Value value) {
    if constexpr (std::is_floating_point_v<T>) {
      if (value.tag == tag) return std::bit_cast<T>(static_cast<Bits>(value.word));
      return static_cast<T>(convert_real(reader, value, number));
    } else {
      const auto stored = static_cast<Stored>(value.word);
      const bool negative_for_unsigned = number == Number::uint64 && value.word >> 63 != 0;
      const Tag expected = negative_for_unsigned ? Tag::unsigned_integer : tag;
      if (value.tag != expected || static_cast<u64>(stored) != value.word) {
        fail_number(reader, value, number);
      }
      return static_cast<T>(stored);
    }
  }

  static Value prototype(Builder& /*builder*/, const T& value, const void* row) {
    const auto offset = reinterpret_cast<const char*>(&value) - static_cast<const char*>(row);
    return Column{number, static_cast<u64>(offset)}.value();
  }
};

/// std::complex, recognized without the cost of its header.
template <template <class> class Complex, std::floating_point Part>
  requires(sizeof(Complex<Part>) == 2 * sizeof(Part) &&
           requires(Complex<Part> number) { Complex<Part>(number.real(), number.imag()); })
struct Adapter<Complex<Part>> {
  static constexpr bool packable = true;

  static Value write(Writer& writer, const Complex<Part>& value) {
    const auto node = writer.builder().open();
    writer.add("real", value.real());
    writer.add("imag", value.imag());
    return writer.builder().close(node, Kind::tuple);
  }

  static Complex<Part> read(Reader& reader, Value value) {
    Items items(reader, value);
    items.require_size(2);
    return {reader.read<Part>(items[0]), reader.read<Part>(items[1])};
  }

  static Value prototype(Builder& builder, const Complex<Part>& value, const void* row) {
    const auto node = builder.open();
    for (const Part& part : reinterpret_cast<const Part(&)[2]>(value)) {
      builder.push(Adapter<Part>::prototype(builder, part, row));
    }
    return builder.close(node, Kind::tuple);
  }
};

template <>
struct Adapter<std::string> {
  static Value write(Writer& writer, const std::string& value) { return writer.string(value); }

  SEALIFT_OUTLINE static std::string read(Reader& reader, Value value) {
    if (value.tag != Tag::string && value.tag != Tag::bytes) return read_long(reader, value);
    const std::string_view characters = reader.graph().string(value.index());
    reader.decoder().budget().charge(characters.size());
    return std::string(characters);
  }

 private:
  SEALIFT_COLD static std::string read_long(Reader& reader, Value value) {
    const u32 buffer = reader.graph().child(reader.node(value, Kind::text, "a string"), 0).index();
    const u64 size = reader.graph().buffers[buffer].size;
    reader.decoder().await(buffer);
    reader.decoder().budget().charge(size);
    std::string characters(size, '\0');
    reader.decoder().read(buffer, reinterpret_cast<std::byte*>(characters.data()));
    return characters;
  }
};

/// Written like a string, and read as one.
template <>
struct Adapter<std::string_view> {
  static Value write(Writer& writer, std::string_view value) { return writer.string(value); }
};

/// std::filesystem::path, recognized without the cost of its header.
template <class T>
  requires requires(const T& path) { T::preferred_separator, T(path.native()); }
struct Adapter<T> {
  static Value write(Writer& writer, const T& path) { return writer.string(path.native()); }
  static T read(Reader& reader, Value value) { return reader.read<std::string>(value); }
};

}  // namespace sealift::core
