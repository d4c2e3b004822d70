#pragma once

#include <arm_neon.h>

#include <sealift/codecs/float/kernels.hpp>

namespace sealift::core::planes::neon {

#define SEALIFT_TARGET inline

using Vector = u8 __attribute__((vector_size(16)));
using Pairs = u16 __attribute__((vector_size(16)));
using Row = Vector;
using Mask = u16;

inline constexpr Vector lane_bits{1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};

inline Row shuffle(Row bytes, Row index) {
  return Row(vqtbl1q_u8(uint8x16_t(bytes), uint8x16_t(index)));
}

struct Lookup {
  uint8x16x4_t parts[4];

  explicit Lookup(const u8* table) { std::memcpy(parts, table, sizeof parts); }

  Vector operator()(Vector index) const {
    uint8x16_t found = vqtbl4q_u8(parts[0], uint8x16_t(index));
    found = vqtbx4q_u8(found, parts[1], uint8x16_t(index ^ 64));
    found = vqtbx4q_u8(found, parts[2], uint8x16_t(index ^ 128));
    return Vector(vqtbx4q_u8(found, parts[3], uint8x16_t(index ^ 192)));
  }
};

inline void zip(Vector even, Vector odd, Vector& first, Vector& second) {
  first = Vector(vzip1q_u8(uint8x16_t(even), uint8x16_t(odd)));
  second = Vector(vzip2q_u8(uint8x16_t(even), uint8x16_t(odd)));
}

inline void unzip(Vector first, Vector second, Vector& even, Vector& odd) {
  even = Vector(vuzp1q_u8(uint8x16_t(first), uint8x16_t(second)));
  odd = Vector(vuzp2q_u8(uint8x16_t(first), uint8x16_t(second)));
}

inline Mask above(Vector bytes, Vector limits) {
  const auto bits = uint8x16_t(Vector(bytes > limits) & lane_bits);
  // Each lane of 16 bits gets a bit from the low half and one from the high half.
  return vaddvq_u16(vreinterpretq_u16_u8(vzip1q_u8(bits, vextq_u8(bits, bits, 8))));
}

inline Vector append_bit(Vector bytes, Mask mask) {
  const Vector spread =
      shuffle(Vector(Pairs{} + mask), Vector{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1});
  return bytes + bytes - Vector((spread & lane_bits) != 0);
}

#include <sealift/codecs/float/shuffles.hpp>
// The loops need the shuffles.
#include <sealift/codecs/float/loops.hpp>

}  // namespace sealift::core::planes::neon
