#pragma once

#include <sealift/codecs/float/kernels.hpp>

// Needs VBMI2: Ice Lake, Zen 4 and later. The instructions are spelled out, because <immintrin.h>
// would cost 0.7 s in every translation unit, and GCC and Clang name these builtins differently.
namespace sealift::core::planes::avx512 {

#define SEALIFT_TARGET [[gnu::target("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt")]] inline

using Vector = u8 __attribute__((vector_size(64)));
using Pairs = u16 __attribute__((vector_size(64)));
using Mask = u64;

inline constexpr size_t step = 64;
inline constexpr Pairs counting{0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

/// Picks from 128 bytes by the low 7 bits of each index.
SEALIFT_TARGET Vector permute(Vector first, Vector second, Vector index) {
  asm("vpermi2b %2, %1, %0" : "+v"(index) : "v"(first), "v"(second));
  return index;
}

SEALIFT_TARGET Mask above(Vector bytes, Vector limits) {
  Mask mask;
  asm("vpcmpnleub %2, %1, %0" : "=k"(mask) : "v"(bytes), "v"(limits));
  return mask;
}

struct Lookup {
  Vector parts[4];

  SEALIFT_TARGET explicit Lookup(const u8* table) { std::memcpy(parts, table, sizeof parts); }

  SEALIFT_TARGET Vector operator()(Vector index) const {
    Vector found = permute(parts[0], parts[1], index);
    asm("vmovdqu8 %1, %0%{%2%}"
        : "+v"(found)
        : "v"(permute(parts[2], parts[3], index)), "Yk"(above(index, Vector{} + 127)));
    return found;
  }
};

SEALIFT_TARGET void zip(Vector even, Vector odd, Vector& first, Vector& second) {
  const auto index = Vector(counting * 0x0101 + 0x4000);
  first = permute(even, odd, index);
  second = permute(even, odd, index + 32);
}

SEALIFT_TARGET void unzip(Vector first, Vector second, Vector& even, Vector& odd) {
  const auto index = Vector(counting * 0x0404 + 0x0200);
  even = permute(first, second, index);
  odd = permute(first, second, index + 1);
}

SEALIFT_TARGET Vector append_bit(Vector bytes, Mask mask) {
  bytes += bytes;
  asm("vpaddb %1, %0, %0%{%2%}" : "+v"(bytes) : "v"(Vector{} + 1), "Yk"(mask));
  return bytes;
}

/// Compresses and expands in registers: Zen 4 is very slow to compress into memory.
struct Dealer {
  SEALIFT_TARGET void partition(const u8* in, const u8* bitmap, u8*& zeros, u8*& ones) const {
    const auto mask = read<Mask>(bitmap);
    Vector clear;
    std::memcpy(&clear, in, step);
    Vector set = clear;
    asm("vpcompressb %0, %0%{%1%}" : "+v"(clear) : "Yk"(~mask));
    asm("vpcompressb %0, %0%{%1%}" : "+v"(set) : "Yk"(mask));
    std::memcpy(zeros, &clear, step);
    std::memcpy(ones, &set, step);
    ones += ones_in(mask);
    zeros += step - ones_in(mask);
  }

  SEALIFT_TARGET void merge(const u8*& zeros, const u8*& ones, const u8* bitmap, u8* out) const {
    const auto mask = read<Mask>(bitmap);
    Vector merged;
    Vector set;
    std::memcpy(&merged, zeros, step);
    std::memcpy(&set, ones, step);
    asm("vpexpandb %0, %0%{%1%}" : "+v"(merged) : "Yk"(~mask));
    asm("vpexpandb %1, %0%{%2%}" : "+v"(merged) : "v"(set), "Yk"(mask));
    std::memcpy(out, &merged, step);
    ones += ones_in(mask);
    zeros += step - ones_in(mask);
  }
};

#include <sealift/codecs/float/loops.hpp>

}  // namespace sealift::core::planes::avx512
