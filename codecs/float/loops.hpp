// The kernels, written once over a few vector operations. Each instruction set's header includes
// this file in its own namespace, since a template cannot take its target from an argument.
//
// That header defines SEALIFT_TARGET, the attributes of a kernel; Vector, Pairs (the same as 16-bit
// lanes) and Mask (a bit for each lane); and the operations that portable.hpp specifies.

inline constexpr size_t lanes = sizeof(Vector);

SEALIFT_TARGET Vector load(const u8* from) {
  Vector vector;
  std::memcpy(&vector, from, lanes);
  return vector;
}

SEALIFT_TARGET void store(u8* to, Vector vector) {
  std::memcpy(to, &vector, lanes);
}

/// Rotates left the 16-bit numbers that have a byte in each vector, by 0 to 8 bits.
SEALIFT_TARGET void rotate(Vector& high, Vector& low, unsigned by) {
  const auto stay_bits = static_cast<u8>(0xFF << by);
  const auto stays = Pairs(Vector{} + stay_bits);
  const auto upper = Pairs(high);
  const auto lower = Pairs(low);
  high = Vector((upper << by & stays) | (lower >> (8 - by) & ~stays));
  low = Vector((lower << by & stays) | (upper >> (8 - by) & ~stays));
}

template <size_t Width>
SEALIFT_TARGET void split_vectors(const u8* in, size_t size, unsigned rotation, u8* const* planes) {
  u8* to[Width];  // A copy, which no store of bytes can alias.
#pragma GCC unroll 8
  for (size_t p = 0; p < Width; ++p) to[p] = planes[p];
  for (size_t i = 0; i < size; i += lanes) {
    Vector rows[Width];
#pragma GCC unroll 8
    for (size_t p = 0; p < Width; ++p) {
      __builtin_prefetch(in + i * Width + p * lanes + 2048);
      rows[p] = load(in + i * Width + p * lanes);
    }
#pragma GCC unroll 3
    for (size_t round = 1; round < Width; round *= 2) {
      Vector next[Width];
#pragma GCC unroll 4
      for (size_t p = 0; p < Width / 2; ++p)
        unzip(rows[2 * p], rows[2 * p + 1], next[p], next[p + Width / 2]);
#pragma GCC unroll 8
      for (size_t p = 0; p < Width; ++p) rows[p] = next[p];
    }
    rotate(rows[Width - 1], rows[Width - 2], rotation);
#pragma GCC unroll 8
    for (size_t p = 0; p < Width; ++p) store(to[p] + i, rows[p]);
  }
}

template <size_t Width>
SEALIFT_TARGET void join_vectors(const u8* const* planes, size_t size, unsigned rotation, u8* out) {
  const u8* from[Width];
#pragma GCC unroll 8
  for (size_t p = 0; p < Width; ++p) from[p] = planes[p];
  for (size_t i = 0; i < size; i += lanes) {
    Vector rows[Width];
#pragma GCC unroll 8
    for (size_t p = 0; p < Width; ++p) rows[p] = load(from[p] + i);
    // To rotate right is to swap the bytes and rotate left by the rest.
    Vector high = rows[Width - 2];
    Vector low = rows[Width - 1];
    rotate(high, low, 8 - rotation);
    rows[Width - 1] = high;
    rows[Width - 2] = low;
#pragma GCC unroll 3
    for (size_t round = 1; round < Width; round *= 2) {
      Vector next[Width];
#pragma GCC unroll 4
      for (size_t p = 0; p < Width / 2; ++p)
        zip(rows[p], rows[p + Width / 2], next[2 * p], next[2 * p + 1]);
#pragma GCC unroll 8
      for (size_t p = 0; p < Width; ++p) rows[p] = next[p];
    }
#pragma GCC unroll 8
    for (size_t p = 0; p < Width; ++p) store(out + i * Width + p * lanes, rows[p]);
  }
}

SEALIFT_TARGET void split(const u8* in, size_t size, Shape shape, u8* const* planes) {
  const size_t whole = size - size % lanes;
  if (shape.width == 2) split_vectors<2>(in, whole, shape.rotation, planes);
  if (shape.width == 4) split_vectors<4>(in, whole, shape.rotation, planes);
  if (shape.width == 8) split_vectors<8>(in, whole, shape.rotation, planes);
  split_rest(in, whole, size, shape, planes);
}

SEALIFT_TARGET void join(const u8* const* planes, size_t size, Shape shape, u8* out) {
  const size_t whole = size - size % lanes;
  if (shape.width == 2) join_vectors<2>(planes, whole, shape.rotation, out);
  if (shape.width == 4) join_vectors<4>(planes, whole, shape.rotation, out);
  if (shape.width == 8) join_vectors<8>(planes, whole, shape.rotation, out);
  join_rest(planes, whole, size, shape, out);
}

SEALIFT_TARGET void translate(const u8* in, size_t size, const u8* table, u8* out) {
  const Lookup lookup(table);
  for (size_t i = 0; i < size; i += lanes) store(out + i, lookup(load(in + i)));
}

SEALIFT_TARGET void classify(const u8* in, size_t size, u8 base, u8 keep, u8 limit, u8* bitmap) {
  const Vector bases = Vector{} + base;
  const Vector keeps = Vector{} + keep;
  const Vector limits = Vector{} + limit;
  u8* to = bitmap;
  for (size_t i = 0; i < size; i += lanes, to += sizeof(Mask)) {
    const Mask mask = above((load(in + i) - bases) & keeps, limits);
    std::memcpy(to, &mask, sizeof mask);
  }
  if (size % 8 != 0) bitmap[size / 8] &= static_cast<u8>((1U << size % 8) - 1);
}

SEALIFT_TARGET size_t count_ones(const u8* bitmap, size_t size) {
  size_t count = 0;
  for (; size >= 64; size -= 64, bitmap += 8) count += ones_in(read<u64>(bitmap));
  return count + ones_in(read<u64>(bitmap) & ((u64{1} << size) - 1));
}

SEALIFT_TARGET void partition(const u8* in, size_t size, const u8* bitmap, u8* zeros, u8* ones) {
  const Dealer dealer{};
  for (const u8* end = in + size; in < end; in += step, bitmap += step / 8)
    dealer.partition(in, bitmap, zeros, ones);
}

SEALIFT_TARGET void merge(const u8* zeros, const u8* ones, size_t size, const u8* bitmap, u8* out) {
  const Dealer dealer{};
  for (const u8* end = out + size; out < end; out += step, bitmap += step / 8)
    dealer.merge(zeros, ones, bitmap, out);
}

SEALIFT_TARGET void unpack(const u8* bitmaps, size_t size, unsigned bits, const u8* table,
                           u8* out) {
  const Lookup lookup(table);
  const size_t stride = bitmap_size(size);
  for (size_t i = 0; i < size; i += lanes, bitmaps += sizeof(Mask)) {
    Vector index{};
    for (size_t bit = bits; bit-- > 0;)
      index = append_bit(index, read<Mask>(bitmaps + bit * stride));
    store(out + i, lookup(index));
  }
}

SEALIFT_TARGET void add_levels(const u8* in, size_t size, const u8* levels, int sign, u8* out) {
  for (size_t i = 0; i < size; i += lanes) {
    const auto level = static_cast<u8>(sign * levels[i / segment]);
    store(out + i, load(in + i) + level);
  }
}

template <Use>
inline constexpr Kernels kernels{join, count_ones, merge, unpack, add_levels};
template <>
inline constexpr Kernels kernels<Use::both>{join,  count_ones, merge,    unpack,   add_levels,
                                            split, translate,  classify, partition};

#undef SEALIFT_TARGET
