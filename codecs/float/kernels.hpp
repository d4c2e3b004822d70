#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace sealift::core::planes {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using std::size_t;

/// Kernels work in whole vectors, so they read and write up to this far past an array's end.
inline constexpr size_t overrun = 64;
inline constexpr size_t max_width = 8;
/// The bytes that share a level.
inline constexpr size_t segment = 128;

constexpr size_t bitmap_size(size_t bits) {
  return (bits + 7) / 8;
}

constexpr size_t segment_count(size_t size) {
  return (size + segment - 1) / segment;
}

template <class Word>
Word read(const u8* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

[[gnu::always_inline]] inline size_t ones_in(u64 word) {
  return static_cast<size_t>(__builtin_popcountll(word));
}

/// How elements become planes: a plane for each byte, after the top two bytes are rotated left.
struct Shape {
  unsigned width;
  unsigned rotation;

  /// The element with the byte of plane `p` in its place `p`.
  u64 rotate(u64 element) const { return rotate_top(element, static_cast<int>(rotation)); }
  u64 unrotate(u64 element) const { return rotate_top(element, -static_cast<int>(rotation)); }

 private:
  u64 rotate_top(u64 element, int by) const {
    const unsigned shift = 8 * (width - 2);
    const auto top = static_cast<u16>(element >> shift);
    return element ^ static_cast<u64>(top ^ std::rotl(top, by)) << shift;
  }
};

/// The codec's loops for one instruction set. Every set gives the same bytes.
struct Kernels {
  /// For widths from 2, with no overrun.
  void (*join)(const u8* const* planes, size_t size, Shape shape, u8* out);
  size_t (*count_ones)(const u8* bitmap, size_t size);
  /// The reverse of partition. One of the inputs may be the end of `out`.
  void (*merge)(const u8* zeros, const u8* ones, size_t size, const u8* bitmap, u8* out);
  /// Looks up the indices whose bits, lowest first, are in `bits` consecutive bitmaps.
  void (*unpack)(const u8* bitmaps, size_t size, unsigned bits, const u8* table, u8* out);
  /// Adds each segment's level to its bytes, or with a `sign` of -1 subtracts it. `out` may be
  /// `in`.
  void (*add_levels)(const u8* in, size_t size, const u8* levels, int sign, u8* out);

  // Only the writer needs the rest.

  /// The reverse of join.
  void (*split)(const u8* in, size_t size, Shape shape, u8* const* planes) = nullptr;
  /// Looks each byte up in a table of 256. `out` may be `in`.
  void (*translate)(const u8* in, size_t size, const u8* table, u8* out) = nullptr;
  /// Sets a bit where `((byte - base) & keep) > limit`, and clears the last byte's spare bits.
  void (*classify)(const u8* in, size_t size, u8 base, u8 keep, u8 limit, u8* bitmap) = nullptr;
  /// Deals the bytes out by their bits. One of the outputs may be `in`.
  void (*partition)(const u8* in, size_t size, const u8* bitmap, u8* zeros, u8* ones) = nullptr;
};

/// A translation unit that asks only for the reader's kernels doesn't compile the others.
enum class Use : u8 { reading, both };

/// The elements that don't fill a vector.
[[gnu::cold, gnu::noinline]] inline void split_rest(const u8* in, size_t from, size_t size,
                                                    Shape shape, u8* const* planes) {
  for (size_t i = from; i < size; ++i) {
    u64 element = 0;
    for (size_t p = 0; p < shape.width; ++p) element |= u64{in[i * shape.width + p]} << 8 * p;
    element = shape.rotate(element);
    for (size_t p = 0; p < shape.width; ++p) planes[p][i] = static_cast<u8>(element >> 8 * p);
  }
}

[[gnu::cold, gnu::noinline]] inline void join_rest(const u8* const* planes, size_t from,
                                                   size_t size, Shape shape, u8* out) {
  for (size_t i = from; i < size; ++i) {
    u64 element = 0;
    for (size_t p = 0; p < shape.width; ++p) element |= u64{planes[p][i]} << 8 * p;
    element = shape.unrotate(element);
    for (size_t p = 0; p < shape.width; ++p)
      out[i * shape.width + p] = static_cast<u8>(element >> 8 * p);
  }
}

}  // namespace sealift::core::planes
