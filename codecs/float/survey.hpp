#pragma once

#include <sealift/codecs/float/kernels.hpp>

// What the writer learns from samples. It is all integer arithmetic on fixed places, so that every
// machine makes the same choices.
namespace sealift::core::planes {

/// 2^64 over the golden ratio.
inline constexpr u64 golden = 0x9E3779B97F4A7C15;

/// The `i`th of a sequence of places below `size`, any run of which is spread evenly.
inline size_t spread(size_t i, size_t size) {
  return (i * golden >> 32) * size >> 32;
}

/// How often each byte occurs in a plane, or in a sample of it.
class Histogram {
 public:
  u32 counts[256] = {};
  size_t total = 0;

  /// Takes a first look, which is enough to tell noise.
  [[gnu::noinline]] Histogram(const u8* plane, size_t size) : plane_(plane), size_(size) {
    extend(1024);
    for (const u32 count : counts) distinct_ += count != 0;
  }

  bool is_exact() const { return total == size_; }

  /// Takes enough to compare two codes by.
  void refine_to_compare() { extend(8192); }

  /// Takes enough to build a code from. A sample's errors cost more with more different bytes.
  void refine() { extend(distinct_ < 32 ? 768 * distinct_ : 20480 + 128 * distinct_); }

  /// The chance that two bytes are equal, in 65,536ths. Noise gives 256, even in a small sample.
  u64 collision_rate() const {
    u64 squares = 0;
    for (const u64 count : counts) squares += count * count;
    return total < 2 ? 0 : ((squares - total) << 16) / (total * (total - 1));
  }

 private:
  /// Enlarges the sample to about `wanted` bytes, or to all if that is hardly more work.
  [[gnu::noinline]] void extend(size_t wanted) {
    if (wanted <= total || is_exact()) return;
    const bool all = 2 * wanted >= size_;
    if (all) std::memset(counts, 0, sizeof counts);
    // With one table, a run of equal bytes would wait for each store.
    u32 tables[4][256] = {};
    const size_t words = (all ? size_ : wanted) / 8;
    for (size_t i = all ? 0 : total / 8; i < words; ++i) {
      const auto word = read<u64>(plane_ + (all ? 8 * i : spread(i, size_ - 7)));
#pragma GCC unroll 8
      for (size_t byte = 0; byte < 8; ++byte) ++tables[byte % 4][word >> 8 * byte & 0xFF];
    }
    for (total = 8 * words; all && total < size_; ++total) ++counts[plane_[total]];
    for (size_t i = 0; i < 256; ++i)
      counts[i] += tables[0][i] + tables[1][i] + tables[2][i] + tables[3][i];
  }

  const u8* plane_;
  size_t size_;
  size_t distinct_ = 0;
};

/// Whether strings recur that are too long to do so by chance, which zstd would find.
[[gnu::noinline]] inline bool has_repeats(const u8* plane, size_t size, u64 collision_rate) {
  size_t words = 1;
  u64 chance = u64{1} << 40;  // That two strings are equal, in units of 2^-40.
  for (;; ++words) {
    for (int i = 0; i < 8; ++i) chance = chance * collision_rate >> 16;
    if (chance < 1 << 16 || words == 16) break;
  }
  if (size < 64 * words) return false;
  const size_t samples = size < 16384 ? 16 + size / 64 : 256;
  u16 seen[1024] = {};
  size_t repeats = 0;
  u32 random = 0;
  for (size_t i = 0; i < samples; ++i) {
    // Each sample has its own stretch. Within it, even spacing would miss most periods.
    random = random * 1664525 + 1013904223;
    const u8* string = plane + ((i << 16 | random >> 16) * ((size - 8 * words) / samples) >> 16);
    u64 hash = 1;
    for (size_t word = 0; word < words; ++word)
      hash = (std::rotl(hash, 29) ^ read<u64>(string + 8 * word)) * golden;
    const auto mark = static_cast<u16>(hash >> 38 | 1);
    repeats += seen[hash >> 54] == mark;
    seen[hash >> 54] = mark;
  }
  return repeats > samples / 64;
}

/// Whether the elements in the middle have a copy within 256 steps, as where each row is doubled.
/// Samples that are spread over a chunk would seldom meet both.
[[gnu::cold]] inline bool has_copy(const u8* elements, size_t size, size_t width, size_t step) {
  const size_t middle = size / 2 / step;  // In steps.
  if (middle < 4) return false;
  const auto hash_at = [&](size_t i) {
    const u8* run = elements + i * width;
    return (std::rotl(read<u64>(run) * golden, 29) ^ read<u64>(run + 8)) * golden | u64{1} << 32;
  };
  // Whatever the distance, the copy of one of these runs of 16 bytes starts on a step.
  u32 seen[1024] = {};
  for (size_t i = middle * step + 1; i <= (middle + 1) * step; ++i) {
    bool has_zero = false;  // Those recur by chance, and masks deal with them.
    for (size_t at = 0; at < 16; at += width)
      has_zero |= read<u64>(elements + i * width + at) << (65 - 8 * width) == 0;
    if (!has_zero) seen[hash_at(i) >> 54] = static_cast<u32>(hash_at(i) >> 22);
  }
  const size_t reach = middle < 258 ? middle - 2 : 256;
  for (size_t i = middle - reach; i <= middle + 1 + reach; ++i) {
    const u64 hash = hash_at(i * step);
    if (i != middle + 1 && seen[hash >> 54] == static_cast<u32>(hash >> 22)) return true;
  }
  return false;
}

/// How many of 256 elements are not zero and equal an earlier one, as in weights that were
/// quantized, for each 16 that don't. They are neighbours, or else spread over the chunk.
[[gnu::cold]] inline size_t repeats_of_values(const u8* elements, size_t size, size_t width,
                                              bool neighbours) {
  u64 seen[1024] = {};
  size_t fresh = 0;
  size_t repeated = 0;
  for (size_t i = 0; i < 256; ++i) {
    const size_t place = neighbours ? size / 512 * 256 + i : spread(i, size - 3);
    const u64 value = read<u64>(elements + place * width) << (64 - 8 * width);
    if (value << 1 == 0) continue;
    u64& slot = seen[(value ^ value >> 32) * golden >> 54];
    ++(slot == value ? repeated : fresh);
    slot = value;
  }
  return repeated > 32 ? 16 * repeated / fresh : 0;
}

/// What recurs in a chunk, that planes' Huffman codes cannot use.
struct Recurrence {
  bool values = false;
  bool runs = false;

  [[gnu::cold]] Recurrence(const u8* elements, size_t bytes, size_t width) {
    if (bytes < 4096) return;
    const size_t size = bytes / width;
    // Two bytes have so few values that some recur by chance.
    values = (width >= 4 && repeats_of_values(elements, size, width, false) > 5) ||
             (width >= 2 && repeats_of_values(elements, size, width, true) > 32);
    runs = values || has_copy(elements, size, width, 32) || has_copy(elements, size, width, 256);
  }
};

/// Whether enough elements have the bytes of `value` in their planes to be worth a mask.
[[gnu::noinline]] inline bool is_common(u64 value, const u8* const* planes, size_t width,
                                        size_t size) {
  if (size < 64) return false;
  const size_t samples = size < 1024 ? size / 32 : 64;
  constexpr u64 each = 0x0101010101010101;
  size_t found = 0;
  for (size_t i = 0; i < samples; ++i) {
    u64 differs = 0;
    for (size_t p = 0; p < width; ++p)
      differs |= read<u64>(planes[p] + spread(i, size - 7)) ^ (value >> 8 * p & 0xFF) * each;
    const u64 equal = ~(((differs & 0x7F * each) + 0x7F * each) | differs) >> 7 & each;
    found += equal * each >> 56;
  }
  return found * 32 > samples * 8;
}

}  // namespace sealift::core::planes
