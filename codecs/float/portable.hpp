#pragma once

#include <sealift/codecs/float/kernels.hpp>

/// For any processor, and the definition of what the other sets' operations do.
namespace sealift::core::planes::portable {

#define SEALIFT_TARGET inline

using Vector = u8 __attribute__((vector_size(16)));
using Pairs = u16 __attribute__((vector_size(16)));
using Mask = u16;

inline constexpr size_t step = 8;

/// A table of 256 bytes.
struct Lookup {
  const u8* table;

  explicit Lookup(const u8* bytes) : table(bytes) {}

  SEALIFT_TARGET Vector operator()(Vector index) const {
    for (int i = 0; i < 16; ++i) index[i] = table[index[i]];
    return index;
  }
};

/// Interleaves the bytes of two vectors.
SEALIFT_TARGET void zip(Vector even, Vector odd, Vector& first, Vector& second) {
  u8 bytes[32];
  for (size_t i = 0; i < 16; ++i) {
    bytes[2 * i] = even[i];
    bytes[2 * i + 1] = odd[i];
  }
  first = read<Vector>(bytes);
  second = read<Vector>(bytes + 16);
}

SEALIFT_TARGET void unzip(Vector first, Vector second, Vector& even, Vector& odd) {
  const auto low = Pairs(first);
  const auto high = Pairs(second);
  u8 bytes[32];
  for (int i = 0; i < 16; ++i) {
    const u16 pair = i < 8 ? low[i] : high[i - 8];
    bytes[i] = static_cast<u8>(pair);
    bytes[16 + i] = static_cast<u8>(pair >> 8);
  }
  even = read<Vector>(bytes);
  odd = read<Vector>(bytes + 16);
}

SEALIFT_TARGET Mask above(Vector bytes, Vector limits) {
  unsigned mask = 0;
  for (int i = 0; i < 16; ++i) mask |= unsigned{bytes[i] > limits[i]} << i;
  return static_cast<Mask>(mask);
}

/// Shifts each lane left, and brings in its bit of the mask.
SEALIFT_TARGET Vector append_bit(Vector bytes, Mask mask) {
  for (int i = 0; i < 16; ++i) bytes[i] = static_cast<u8>(bytes[i] << 1 | (mask >> i & 1));
  return bytes;
}

/// Moves `step` bytes by their bits, and advances both sides. Either function may write `step`
/// bytes to each output, but only after it has read its inputs.
struct Dealer {
  SEALIFT_TARGET void partition(const u8* in, const u8* bitmap, u8*& zeros, u8*& ones) const {
    for (unsigned i = 0, bits = *bitmap; i < step; ++i, bits >>= 1) {
      *zeros = *ones = in[i];
      ones += bits & 1;
      zeros += ~bits & 1;
    }
  }

  SEALIFT_TARGET void merge(const u8*& zeros, const u8*& ones, const u8* bitmap, u8* out) const {
    for (unsigned i = 0, bits = *bitmap; i < step; ++i, bits >>= 1) {
      out[i] = *(bits & 1 ? ones : zeros);
      ones += bits & 1;
      zeros += ~bits & 1;
    }
  }
};

#include <sealift/codecs/float/loops.hpp>

}  // namespace sealift::core::planes::portable
