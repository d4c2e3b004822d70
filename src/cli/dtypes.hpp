// What the bits of each numeric dtype mean.
#pragma once

#include <cmath>
#include <limits>

#include "print.hpp"

// For a loop that is several times faster with AVX2.
#if defined(__x86_64__) && defined(__GLIBC__)
#define SEALIFT_VECTORIZED [[gnu::target_clones("avx2", "default")]] static
#else
#define SEALIFT_VECTORIZED inline
#endif

namespace sealift::cli {

/// Which bit patterns of a small float are not numbers.
enum class Specials : u8 { ieee, nan_at_top, nan_for_negative_zero, none };

template <int ExponentBits, int MantissaBits, int Bias, Specials Kind>
double small_float(unsigned bits) {
  constexpr unsigned sign_bit = 1U << (ExponentBits + MantissaBits);
  constexpr unsigned one = 1U << MantissaBits;
  const unsigned magnitude = bits & (sign_bit - 1);
  const unsigned mantissa = magnitude % one;
  const auto exponent = static_cast<int>(magnitude / one);
  double value = exponent == 0 ? std::ldexp(mantissa, 1 - Bias - MantissaBits)
                               : std::ldexp(one + mantissa, exponent - Bias - MantissaBits);
  if (Kind == Specials::ieee && magnitude >= sign_bit - one) value = mantissa == 0 ? HUGE_VAL : NAN;
  if (Kind == Specials::nan_at_top && magnitude == sign_bit - 1) value = NAN;
  if (Kind == Specials::nan_for_negative_zero && bits == sign_bit) value = NAN;
  return (bits & sign_bit) != 0 ? -value : value;
}

inline double power_of_two(unsigned bits) {
  return bits == 255 ? NAN : std::ldexp(1.0, static_cast<int>(bits) - 127);
}

template <class Number>
Number number_at(const std::byte* bytes, std::size_t i) {
  Number number;
  std::memcpy(&number, bytes + i * sizeof number, sizeof number);
  return number;
}

template <class Number>
void widen(const std::byte* from, std::size_t count, double* to) {
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<double>(number_at<Number>(from, i));
}

template <class Bits, double (*Decode)(unsigned)>
void widen_by_table(const std::byte* from, std::size_t count, double* to) {
  static const std::vector<float> table = [] {
    std::vector<float> values(std::size_t{std::numeric_limits<Bits>::max()} + 1);
    for (unsigned bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(Decode(bits));
    return values;
  }();
  for (std::size_t i = 0; i < count; ++i) to[i] = table[number_at<Bits>(from, i)];
}

SEALIFT_VECTORIZED void widen_float32(const std::byte* from, std::size_t count, double* to) {
  for (std::size_t i = 0; i < count; ++i) to[i] = number_at<float>(from, i);
}

SEALIFT_VECTORIZED void widen_bfloat16(const std::byte* from, std::size_t count, double* to) {
  for (std::size_t i = 0; i < count; ++i)
    to[i] = std::bit_cast<float>(u32{number_at<u16>(from, i)} << 16);
}

inline void widen_nibbles(const std::byte* from, std::size_t count, double* to) {
  for (std::size_t i = 0; i < count; ++i)
    to[i] = small_float<2, 1, 1, Specials::none>(number_at<u8>(from, i / 2) >> (i % 2 * 4) & 15U);
}

struct Dtype {
  /// An item of the last two holds two numbers.
  enum class Form : u8 { signed_integer, unsigned_integer, real, complex, packed };

  std::string_view name;
  u16 item_size;
  Form form;
  void (*widen)(const std::byte* from, std::size_t numbers, double* to);

  bool is_integer() const { return form < Form::real; }
  std::size_t numbers() const { return form > Form::real ? 2 : 1; }
};

/// Null for a dtype whose items are only bits to us.
inline const Dtype* find_dtype(std::string_view name, u64 item_size) {
  using enum Dtype::Form;
  using enum Specials;
  constexpr auto half = widen_by_table<u16, small_float<5, 10, 15, ieee>>;
  static constexpr Dtype dtypes[] = {
      {"float32", 4, real, widen_float32},
      {"bfloat16", 2, real, widen_bfloat16},
      {"float16", 2, real, half},
      {"float64", 8, real, widen<double>},
      {"complex32", 4, complex, half},
      {"complex64", 8, complex, widen_float32},
      {"complex128", 16, complex, widen<double>},
      {"int8", 1, signed_integer, widen<std::int8_t>},
      {"int16", 2, signed_integer, widen<std::int16_t>},
      {"int32", 4, signed_integer, widen<std::int32_t>},
      {"int64", 8, signed_integer, widen<i64>},
      {"bool", 1, unsigned_integer, widen<u8>},
      {"uint8", 1, unsigned_integer, widen<u8>},
      {"uint16", 2, unsigned_integer, widen<u16>},
      {"uint32", 4, unsigned_integer, widen<u32>},
      {"uint64", 8, unsigned_integer, widen<u64>},
      {"float8_e5m2", 1, real, widen_by_table<u8, small_float<5, 2, 15, ieee>>},
      {"float8_e4m3fn", 1, real, widen_by_table<u8, small_float<4, 3, 7, nan_at_top>>},
      {"float8_e5m2fnuz", 1, real,
       widen_by_table<u8, small_float<5, 2, 16, nan_for_negative_zero>>},
      {"float8_e4m3fnuz", 1, real, widen_by_table<u8, small_float<4, 3, 8, nan_for_negative_zero>>},
      {"float8_e8m0fnu", 1, real, widen_by_table<u8, power_of_two>},
      {"float4_e2m1fn_x2", 1, packed, widen_nibbles},
  };
  for (const Dtype& dtype : dtypes) {
    if (dtype.name == name && dtype.item_size == item_size) return &dtype;
  }
  return nullptr;
}

}  // namespace sealift::cli
