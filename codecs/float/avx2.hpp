#pragma once

#include <sealift/codecs/float/kernels.hpp>

// <immintrin.h> would cost 0.7 s in every translation unit. GCC and Clang agree on these builtins.
namespace sealift::core::planes::avx2 {

#define SEALIFT_TARGET [[gnu::target("avx2,popcnt")]] inline

using Vector = u8 __attribute__((vector_size(32)));
using Pairs = u16 __attribute__((vector_size(32)));
using Row = u8 __attribute__((vector_size(16)));
using Mask = u32;
using Chars = char __attribute__((vector_size(32)));
using Words = u64 __attribute__((vector_size(32)));

SEALIFT_TARGET Row shuffle(Row bytes, Row index) {
  using RowChars = char __attribute__((vector_size(16)));
  return Row(__builtin_ia32_pshufb128(RowChars(bytes), RowChars(index)));
}

/// Each half on its own.
SEALIFT_TARGET Vector shuffle(Vector bytes, Vector index) {
  return Vector(__builtin_ia32_pshufb256(Chars(bytes), Chars(index)));
}

/// One shuffle for each row of 16 entries that is not all zeros. Exponents need two or three.
struct Lookup {
  Vector rows[16];
  Vector starts[16];
  size_t count = 0;

  SEALIFT_TARGET explicit Lookup(const u8* table) {
    for (size_t start = 0; start < 256; start += 16) {
      const u64 low = read<u64>(table + start);
      const u64 high = read<u64>(table + start + 8);
      rows[count] = Vector(Words{low, high, low, high});
      starts[count] = Vector{} + static_cast<u8>(start);
      count += (low | high) != 0;
    }
  }

  SEALIFT_TARGET Vector operator()(Vector index) const {
    Vector found{};
    for (size_t i = 0; i < count; ++i) {
      // Saturation takes the indices of other rows to 128 or more.
      Vector within = index ^ starts[i];
      asm("vpaddusb %1, %0, %0" : "+x"(within) : "x"(Vector{} + 0x70));
      found |= shuffle(rows[i], within);
    }
    return found;
  }
};

SEALIFT_TARGET Vector swap_middle_words(Vector bytes) {
  const auto words = Words(bytes);
  return Vector(Words{words[0], words[2], words[1], words[3]});
}

SEALIFT_TARGET void zip(Vector even, Vector odd, Vector& first, Vector& second) {
  even = swap_middle_words(even);
  odd = swap_middle_words(odd);
  asm("vpunpcklbw %2, %1, %0" : "=x"(first) : "x"(even), "x"(odd));
  asm("vpunpckhbw %2, %1, %0" : "=x"(second) : "x"(even), "x"(odd));
}

SEALIFT_TARGET Vector narrow(Pairs first, Pairs second) {
  using Shorts = short __attribute__((vector_size(32)));
  return swap_middle_words(Vector(__builtin_ia32_packuswb256(Shorts(first), Shorts(second))));
}

SEALIFT_TARGET void unzip(Vector first, Vector second, Vector& even, Vector& odd) {
  even = narrow(Pairs(first) & 0xFF, Pairs(second) & 0xFF);
  odd = narrow(Pairs(first) >> 8, Pairs(second) >> 8);
}

SEALIFT_TARGET Mask above(Vector bytes, Vector limits) {
  return ~static_cast<Mask>(__builtin_ia32_pmovmskb256(Chars(bytes <= limits)));
}

SEALIFT_TARGET Vector append_bit(Vector bytes, Mask mask) {
  using Masks = Mask __attribute__((vector_size(32)));
  constexpr u64 each = 0x0101010101010101;
  const auto bits = Vector(Words{} + 0x8040201008040201);
  const Vector spread = shuffle(Vector(Masks{} + mask), Vector(Words{0, each, 2 * each, 3 * each}));
  return bytes + bytes - Vector((spread & bits) == bits);
}

#include <sealift/codecs/float/shuffles.hpp>
// The loops need the shuffles.
#include <sealift/codecs/float/loops.hpp>

}  // namespace sealift::core::planes::avx2
