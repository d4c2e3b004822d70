#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <sealift/codecs/float.hpp>
#include <string>
#include <utility>
#include <vector>

namespace {

using namespace sealift::core::planes;
using Bytes = std::vector<u8>;
using Random = std::mt19937_64;

struct Dtype {
  const char* name;
  size_t width;
  unsigned exponent_bits;
};

constexpr Dtype float32{"float32", 4, 8};
constexpr Dtype bfloat16{"bfloat16", 2, 8};
constexpr Dtype dtypes[] = {
    float32,         bfloat16,  {"float16", 2, 5}, {"float64", 8, 11}, {"float8_e4m3fn", 1, 4},
    {"int32", 4, 8}, {"", 1, 4}};

/// A float like a trained weight: each lower exponent is half as likely, which is 2 bits of
/// entropy.
u64 weight(Random& random, Dtype dtype, u64 lower = 0) {
  const size_t mantissa = 8 * dtype.width - 1 - dtype.exponent_bits;
  const u64 exponents = (u64{1} << dtype.exponent_bits) - 1;
  const u64 exponent = exponents / 2 - lower - static_cast<u64>(std::countr_zero(random()));
  return (random() & ~(exponents << mantissa)) | (exponent & exponents) << mantissa;
}

using Pattern = u64 (*)(Random&, Dtype, size_t index);

u64 noise(Random& random, Dtype, size_t) {
  return random();
}
u64 zeros(Random&, Dtype, size_t) {
  return 0;
}
u64 counting(Random&, Dtype, size_t i) {
  return i;
}
u64 weights(Random& random, Dtype dtype, size_t) {
  return weight(random, dtype);
}
u64 widened(Random& random, Dtype dtype, size_t) {
  return weight(random, dtype) >> 4 * dtype.width << 4 * dtype.width;
}
u64 scaled_rows(Random& random, Dtype dtype, size_t i) {
  return weight(random, dtype, i / 512 * 5 % 16);
}
u64 pruned(Random& random, Dtype dtype, size_t) {
  return random() % 10 ? 0 : weight(random, dtype);
}
u64 signed_zeros(Random& random, Dtype dtype, size_t) {
  return random() % 2 ? weight(random, dtype) : random() % 2 << (8 * dtype.width - 1);
}
u64 outliers(Random& random, Dtype, size_t) {
  return random() % 50 ? 0x3C3C3C3C3C3C3C3C : random();
}
u64 repeated_rows(Random&, Dtype, size_t i) {
  return (i % 301 + 1) * golden;
}
u64 quantized(Random& random, Dtype, size_t) {
  return (random() % 4 + 1) * golden;
}
u64 wide(Random& random, Dtype, size_t) {
  const u64 bits = random();
  return bits & random();
}

constexpr Pattern patterns[] = {noise,    zeros,         counting,  weights,
                                widened,  scaled_rows,   pruned,    signed_zeros,
                                outliers, repeated_rows, quantized, wide};

Bytes make(Pattern pattern, Dtype dtype, size_t size) {
  Random random(size);
  Bytes bytes(size + 8);
  for (size_t i = 0; i * dtype.width < size; ++i) {
    const u64 element = pattern(random, dtype, i);
    std::memcpy(&bytes[i * dtype.width], &element, sizeof element);
  }
  bytes.resize(size);
  return bytes;
}

/// Bytes at any alignment that end where their allocation does, for the address sanitizer.
struct Exact {
  std::unique_ptr<u8[]> memory;
  std::span<std::byte> span;

  Exact(const Bytes& bytes, size_t offset)
      : memory(new u8[offset + bytes.size()]), span(room_at(memory.get() + offset, bytes.size())) {
    std::copy(bytes.begin(), bytes.end(), memory.get() + offset);
  }

  Bytes first(size_t size) const {
    const auto* start = reinterpret_cast<const u8*>(span.data());
    return {start, start + size};
  }
};

/// Empty if the codec gave up.
Bytes encode(sealift::Codec& codec, const Bytes& plain, Dtype dtype, size_t room,
             size_t offset = 0) {
  const Exact out(Bytes(room), offset);
  return out.first(codec.encode(Exact(plain, offset).span, out.span, dtype.name));
}

Bytes decode(sealift::Codec& codec, const Bytes& stored, size_t size, size_t offset = 0) {
  const Exact out(Bytes(size, 0xEE), offset);
  codec.decode(Exact(stored, offset).span, out.span);
  return out.first(size);
}

class FloatCodec : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (!kernels_for(GetParam())) GTEST_SKIP() << "this processor lacks the instructions";
    codec = std::make_unique<sealift::FloatCodec>(*kernels_for(GetParam()));
  }

  /// There is room to spare, so that what would be stored as it is gets decoded too.
  void check(const Bytes& plain, Dtype dtype, size_t offset = 0) {
    const Bytes stored = encode(*codec, plain, dtype, 2 * plain.size() + 32, offset);
    ASSERT_EQ(stored.empty(), plain.size() < dtype.width);
    if (stored.empty()) return;
    ASSERT_TRUE(decode(*codec, stored, plain.size(), offset) == plain)
        << plain.size() << " bytes of " << dtype.name;
    ASSERT_TRUE(encode(portable_, plain, dtype, 2 * plain.size() + 32) == stored)
        << "the portable kernels differ on " << plain.size() << " bytes of " << dtype.name;
  }

  double bits_each(Pattern pattern, Dtype dtype) {
    const Bytes stored = encode(*codec, make(pattern, dtype, max_chunk), dtype, max_chunk);
    return 8.0 * double(dtype.width * (stored.empty() ? max_chunk : stored.size())) / max_chunk;
  }

  std::string refusal(const Bytes& stored, size_t size) {
    try {
      decode(*codec, stored, size);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  }

  std::unique_ptr<sealift::Codec> codec;

 private:
  sealift::FloatCodec portable_{portable::kernels<Use::both>};
};

#ifdef __x86_64__
constexpr InstructionSet sets[] = {InstructionSet::portable, InstructionSet::avx2,
                                   InstructionSet::avx512};
#else
constexpr InstructionSet sets[] = {InstructionSet::portable, InstructionSet::neon};
#endif

std::string name_of(const testing::TestParamInfo<InstructionSet>& set) {
  constexpr const char* names[] = {"portable", "neon", "avx2", "avx512"};
  return names[static_cast<size_t>(set.param)];
}

INSTANTIATE_TEST_SUITE_P(, FloatCodec, testing::ValuesIn(sets), name_of);

TEST_P(FloatCodec, EveryShortLengthAndAlignmentComesBack) {
  for (const Dtype dtype : dtypes) {
    for (size_t size = 0; size < 140 * dtype.width; ++size) {
      for (const Pattern pattern : {weights, signed_zeros, patterns[size % std::size(patterns)]})
        ASSERT_NO_FATAL_FAILURE(check(make(pattern, dtype, size), dtype, size * 7 / 5 % 64));
    }
  }
}

TEST_P(FloatCodec, EveryKindOfDataComesBack) {
  Random random(1);
  for (const Dtype dtype : dtypes) {
    for (const Pattern pattern : patterns) {
      for (const size_t size : {random() % 5'000, random() % 100'000, max_chunk})
        ASSERT_NO_FATAL_FAILURE(check(make(pattern, dtype, size), dtype, random() % 64));
    }
  }
}

// The top 16 bits are all that the codec does arithmetic on. They hold NaNs, infinities and
// subnormals, which here hide among weights where a sample will miss most of them.
TEST_P(FloatCodec, EveryBitPatternComesBack) {
  for (const Dtype dtype : dtypes) {
    const size_t top = std::min<size_t>(dtype.width, 2);
    for (size_t first = 0; first < size_t{1} << 8 * top; first += 8192) {
      Bytes plain = make(weights, dtype, size_t{8192} * 5 * dtype.width);
      for (size_t i = 0, bits = first; i < 8192; ++i, ++bits)
        std::memcpy(&plain[(5 * i + 1) * dtype.width - top], &bits, top);
      ASSERT_NO_FATAL_FAILURE(check(plain, dtype));
    }
  }
}

TEST_P(FloatCodec, TheDeepestTreeCanBeRead) {
  Bytes plain;
  for (size_t byte = 0, count = 4, next = 7; plain.size() + count <= max_chunk; ++byte) {
    plain.insert(plain.end(), count, static_cast<u8>(byte));
    next += std::exchange(count, next);
  }
  std::shuffle(plain.begin(), plain.end(), Random(1));
  check(plain, {"int8", 1, 0});
}

TEST_P(FloatCodec, StaysWithinAnyRoom) {
  for (const Pattern pattern : patterns) {
    const Bytes plain = make(pattern, bfloat16, 601);
    for (size_t room = 0; room <= plain.size(); ++room) {
      const Bytes stored = encode(*codec, plain, bfloat16, room);
      ASSERT_TRUE(stored.empty() || decode(*codec, stored, plain.size()) == plain) << room;
    }
  }
}

TEST_P(FloatCodec, ComesCloseToTheEntropy) {
  EXPECT_LT(bits_each(weights, bfloat16), 10.02);
  EXPECT_LT(bits_each(weights, float32), 26.02);
  EXPECT_LT(bits_each(widened, float32), 10.02);
  EXPECT_LT(bits_each(scaled_rows, float32), 26.1);
  EXPECT_LT(bits_each(pruned, float32), 0.47 + 2.6 + 0.1);
  EXPECT_LT(bits_each(signed_zeros, bfloat16), 1.5 + 5 + 0.05);
  EXPECT_LT(bits_each(quantized, float32), 7);
  EXPECT_LT(bits_each(repeated_rows, float32), 0.1);
  EXPECT_LT(bits_each(counting, {"int64", 8, 0}), 0.3);
  EXPECT_LT(bits_each(zeros, float32), 0.001);
}

TEST_P(FloatCodec, GivesUpOnNoise) {
  for (const Dtype dtype : dtypes) EXPECT_EQ(bits_each(noise, dtype), 8 * dtype.width);
}

// These bytes are written from docs/format.md. Stored files depend on their meaning.
TEST_P(FloatCodec, ReadsEveryFormOfTheSpecification) {
  const Bytes example{0x25, 0x00, 0x00, 0x00, 0x3B, 0x09, 0x17, 0x00, 0x7C, 0x01,
                      0x7F, 0x80, 0x0A, 0x08, 0x00, 0x01, 0x80, 0x00, 0x40};
  EXPECT_EQ(decode(*codec, example, 12),
            (Bytes{0x80, 0x3F, 0x00, 0xC0, 0, 0, 0xC0, 0x3F, 0x00, 0x3E, 0x20, 0x40}));
  EXPECT_EQ(decode(*codec, {0, 2, 'a', 'b', 'c', 'd', 0xFA, 0x0C}, 4), (Bytes{'a', 'b', 'c', 'd'}));
  EXPECT_EQ(decode(*codec, {0, coded_fork, 0, 0x05, 0, 'n', raw, 'x', 'y'}, 3),
            (Bytes{'x', 'n', 'y'}));
  EXPECT_EQ(decode(*codec, {0, plain_fork, 0xFF, 0, 'y'}, 2), (Bytes{'y', 'y'}));
  EXPECT_EQ(decode(*codec,
                   {0, zstd_frame, 10, 0, 0, 0x28, 0xB5, 0x2F, 0xFD, 0x20, 3, 0x1B, 0, 0, 'z'}, 3),
            Bytes(3, 'z'));
  Bytes two_levels(129, 11);
  two_levels[128] = 9;
  EXPECT_EQ(decode(*codec, {0, levelled, raw, 1, 255, 0, 10}, 129), two_levels);
  EXPECT_EQ(
      decode(*codec, {3 | 4 << 2, 0, 0xFF, 0, 0x03, 0, 6, 0, 5, 0, 4, 0, 3, 0, 2, 0, 1, 'r'}, 9),
      (Bytes{1, 2, 3, 4, 5, 6, 0xF0, 0x3F, 'r'}));
  EXPECT_EQ(decode(*codec, {2 << 5, 'a', 0, 0x06, 'b', 0, 0x01, 0, 'c'}, 3),
            (Bytes{'a', 'c', 'b'}));
}

TEST_P(FloatCodec, SaysWhatIsMalformed) {
  EXPECT_EQ(refusal({}, 8), "its planes are cut short");
  EXPECT_EQ(refusal({3 << 5}, 8), "its planes have an unknown layout");
  EXPECT_EQ(refusal({1 << 2}, 8), "its planes have an unknown layout");
  EXPECT_EQ(refusal({0, 13}, 8), "a plane has an unknown form");
  EXPECT_EQ(refusal({0, coded_fork, coded_fork}, 8), "a plane has an unknown form");
  EXPECT_EQ(refusal({0, levelled, levelled}, 8), "a plane has an unknown form");
  EXPECT_EQ(refusal({0, levelled, 0, 0, levelled}, 8), "a plane has an unknown form");
  EXPECT_EQ(refusal({0, 0, 7, 7}, 8), "it has bytes after its last plane");
}

TEST_P(FloatCodec, HasRoomForTheDeepestForksAndRefusesMore) {
  const auto chain = [](size_t depth) {
    // Each bitmap is itself a fork, of half zeros and half ones, that gives all ones.
    Bytes stored{0};
    for (size_t i = 0; i < depth; ++i) {
      stored.insert(stored.end(), {coded_fork, plain_fork});
      stored.insert(stored.end(), max_chunk / 64, 0x55);
      stored.insert(stored.end(), {0, 0xFF, 0, 0xFF});
    }
    stored.insert(stored.end(), {0, 7});
    return stored;
  };
  EXPECT_TRUE(decode(*codec, chain(max_depth), max_chunk) == Bytes(max_chunk, 7));
  EXPECT_EQ(refusal(chain(max_depth + 1), max_chunk), "a plane forks too often");
}

// Damage that decodes is the checksum's to find. Here it must stay in bounds and leave no trace.
TEST_P(FloatCodec, SurvivesDamage) {
  Random random(2);
  for (const Dtype dtype : {bfloat16, float32, dtypes[4]}) {
    for (const Pattern pattern : patterns) {
      const Bytes plain = make(pattern, dtype, (pattern == scaled_rows ? 8200 : 700) * dtype.width);
      const Bytes stored = encode(*codec, plain, dtype, 2 * plain.size());
      for (size_t i = 0; i < 300; ++i) {
        const auto cut = static_cast<std::ptrdiff_t>(random() % stored.size());
        ASSERT_NE(refusal({stored.begin(), stored.begin() + cut}, plain.size()), "");
        Bytes damaged = stored;
        const size_t at = (i % 2 ? i / 2 : random()) % stored.size();
        damaged[at] = static_cast<u8>(i % 3 ? random() % 14 : random());
        refusal(damaged, i % 10 ? plain.size() : random() % (2 * plain.size()));
      }
      ASSERT_TRUE(decode(*codec, stored, plain.size()) == plain);
    }
  }
}

TEST_P(FloatCodec, ReadsArbitraryTagsAsThePortableKernelsDo) {
  Random random(3);
  sealift::FloatCodec reference(portable::kernels<Use::both>);
  size_t accepted = 0;
  for (size_t i = 0; i < 20'000; ++i) {
    Bytes stored{static_cast<u8>(i % 2 ? random() : random() % 3 << 5)};
    for (size_t left = random() % 12; left > 0; --left)
      stored.push_back(static_cast<u8>(random() % 2 ? 0 : random() % 13));
    const size_t size = 1 + random() % (i % 4 ? 20 : 3000);
    if (!refusal(stored, size).empty()) continue;
    ASSERT_EQ(decode(*codec, stored, size), decode(reference, stored, size));
    ++accepted;
  }
  EXPECT_GT(accepted, 100U);
}

}  // namespace
