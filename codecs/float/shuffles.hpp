// Partitions and merges 16 bytes through tables of shuffles, for the sets that cannot compress and
// expand bytes. Like loops.hpp this is included in a set's namespace, after its `Row` of 16 bytes
// and its `shuffle`, which gives 0 for an index from 128.

inline constexpr size_t step = 16;

/// Indexed by a byte of a bitmap.
struct Shuffles {
  /// The places of its zeros, and from byte 8 those of its ones.
  alignas(16) u8 deal[256][16]{};
  /// Those for two bytes add up to each lane's index among the ones, or to the complement of its
  /// index among the zeros.
  alignas(16) u8 first[256][16]{};
  alignas(16) u8 second[256][16]{};

  [[gnu::cold]] Shuffles() {
    for (unsigned byte = 0; byte < 256; ++byte) {
      u8 seen[2] = {};
      for (u8 i = 0; i < 8; ++i) {
        const unsigned bit = byte >> i & 1;
        const u8 index = seen[bit]++;
        deal[byte][8 * bit + index] = i;
        first[byte][i] = static_cast<u8>(bit ? index : ~index);
        second[byte][8 + i] = static_cast<u8>(bit ? index : ~(index + 8));
      }
      std::memset(first[byte] + 8, seen[1], 8);
    }
  }
};

struct Dealer {
  static const Shuffles& shared_tables() {
    static const Shuffles shuffles;
    return shuffles;
  }

  const Shuffles& tables = shared_tables();

  SEALIFT_TARGET void partition(const u8* in, const u8* bitmap, u8*& zeros, u8*& ones) const {
    using Halves = u64 __attribute__((vector_size(16)));
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const u8 byte = bitmap[half];
      const auto dealt =
          Halves(shuffle(Row(Halves{read<u64>(in + 8 * half), 0}), read<Row>(tables.deal[byte])));
      const u64 low = dealt[0];
      const u64 high = dealt[1];
      std::memcpy(zeros, &low, 8);
      std::memcpy(ones, &high, 8);
      ones += ones_in(byte);
      zeros += 8 - ones_in(byte);
    }
  }

  SEALIFT_TARGET void merge(const u8*& zeros, const u8*& ones, const u8* bitmap, u8* out) const {
    const size_t mask = read<u16>(bitmap);
    const Row index = read<Row>(tables.first[mask & 0xFF]) + read<Row>(tables.second[mask >> 8]);
    const Row merged = shuffle(read<Row>(ones), index) | shuffle(read<Row>(zeros), ~index);
    std::memcpy(out, &merged, sizeof merged);
    ones += ones_in(mask);
    zeros += step - ones_in(mask);
  }
};
