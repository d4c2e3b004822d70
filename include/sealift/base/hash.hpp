#pragma once

#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#include <cstring>
#include <sealift/base/common.hpp>

namespace sealift::core {

#if defined(__x86_64__) && !defined(__AVX2__)
#define SEALIFT_DISPATCH_HASH
#define SEALIFT_AVX2 [[gnu::target("avx2")]] inline

// A portable x86-64 build gives xxHash only SSE2, at 40% of its AVX2 speed. xxHash's own
// dispatcher is not header-only and needs <immintrin.h>, which costs 0.7 s in every translation
// unit, so its inner steps are supplied here in compiler vectors.
namespace avx2 {

using Lanes = u64 __attribute__((vector_size(32)));
using Halves = int __attribute__((vector_size(32)));

SEALIFT_AVX2 Lanes load(const void* from, std::size_t offset) {
  Lanes lanes;
  std::memcpy(&lanes, static_cast<const char*>(from) + offset, sizeof lanes);
  return lanes;
}

/// Of the low 32 bits of each lane.
SEALIFT_AVX2 Lanes multiply(Lanes a, Lanes b) {
  return Lanes(__builtin_ia32_pmuludq256(Halves(a), Halves(b)));
}

/// Half of the sums. Each lane gets its neighbour's data, which is swapped once, at the end.
struct Sums {
  Lanes products{};
  Lanes data{};

  SEALIFT_AVX2 void add(Lanes input, Lanes key) {
    const Lanes keyed = input ^ key;
    products += multiply(keyed, keyed >> 32);
    data += input;
  }

  SEALIFT_AVX2 void add_to(xxh_u64* sums) const {
    const Lanes total = load(sums, 0) + products + Lanes{data[1], data[0], data[3], data[2]};
    std::memcpy(sums, &total, sizeof total);
  }
};

SEALIFT_AVX2 void accumulate(xxh_u64* sums, const xxh_u8* input, const xxh_u8* secret,
                             std::size_t stripes) {
  Sums low;
  Sums high;
  for (std::size_t i = 0; i < stripes; ++i) {
    __builtin_prefetch(input + 64 * i + 1024);
    low.add(load(input, 64 * i), load(secret, 8 * i));
    high.add(load(input, 64 * i + 32), load(secret, 8 * i + 32));
  }
  low.add_to(sums);
  high.add_to(sums + 4);
}

/// In the width that accumulate() has: a load that spans two earlier stores would stall.
SEALIFT_AVX2 void scramble(void* sums, const void* secret) {
  const Lanes prime = Lanes{} + XXH_PRIME32_1;
#pragma GCC unroll 2
  for (std::size_t at = 0; at < 64; at += sizeof(Lanes)) {
    const Lanes keyed = load(sums, at) ^ load(sums, at) >> 47 ^ load(secret, at);
    const Lanes product = multiply(keyed, prime) + (multiply(keyed >> 32, prime) << 32);
    std::memcpy(static_cast<char*>(sums) + at, &product, sizeof product);
  }
}

/// The same step as xxHash 0.8.1 asks for it, a stripe at a time.
SEALIFT_AVX2 void accumulate(void* sums, const void* input, const void* secret) {
  accumulate(static_cast<xxh_u64*>(sums), static_cast<const xxh_u8*>(input),
             static_cast<const xxh_u8*>(secret), 1);
}

SEALIFT_AVX2 u64 hash_long(ByteSpan bytes) {
  return XXH3_hashLong_64b_internal(bytes.data(), bytes.size(), XXH3_kSecret, sizeof XXH3_kSecret,
                                    accumulate, scramble);
}

}  // namespace avx2
#undef SEALIFT_AVX2
#endif

/// XXH3, 64 bits, with no seed.
SEALIFT_OUTLINE u64 hash(ByteSpan bytes) {
#ifdef SEALIFT_DISPATCH_HASH
  if (bytes.size() > XXH3_MIDSIZE_MAX && __builtin_cpu_supports("avx2")) {
    return avx2::hash_long(bytes);
  }
#undef SEALIFT_DISPATCH_HASH
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

inline u64 hash(const void* data, std::size_t size) {
  return hash({static_cast<const std::byte*>(data), size});
}

}  // namespace sealift::core
