#pragma once

#include <sealift/codecs/float/portable.hpp>
#include <sealift/codecs/float/survey.hpp>

namespace sealift::core::planes {

/// Where a tensor's rows differ in scale, as those of Adam's moments do, exponents vary less around
/// their segment's mean than overall. This finds those means for a plane of a segment or more.
class Levels {
 public:
  [[gnu::cold]] Levels(const u8* plane, size_t size) : plane_(plane), size_(size) {
    constexpr int samples = 32;
    int sums[samples];
    for (size_t i = 0; i < samples; ++i) usual_ += sums[i] = sum(spread(i, size / segment));
    usual_ /= samples;
    for (const int one : sums) deviation_ += one < usual_ ? usual_ - one : one - usual_;
    deviation_ /= samples;
  }

  /// Whether the means stray far enough for many of them to round differently.
  bool vary() const { return 3 * deviation_ > whole; }

  /// Levels are relative to the usual mean, so that segments near it all round to one level.
  [[gnu::noinline]] void fill(u8* levels) const {
    for (size_t i = 0; i < size_ / segment; ++i)
      levels[i] = static_cast<u8>((sum(i) - usual_ + 256 * whole + whole / 2) / whole);
    if (size_ % segment != 0) levels[size_ / segment] = levels[size_ / segment - 1];
  }

 private:
  static constexpr int whole = segment;  ///< A step of 1 in the mean.

  [[gnu::noinline]] int sum(size_t index) const {
    portable::Pairs sums{};
#pragma GCC unroll 8
    for (size_t i = 0; i < segment; i += sizeof sums) {
      const auto pairs = read<portable::Pairs>(plane_ + index * segment + i);
      sums += (pairs & 0xFF) + (pairs >> 8);
    }
    u64 halves[2];
    std::memcpy(halves, &sums, sizeof halves);
    return static_cast<int>((halves[0] + halves[1]) * 0x0001000100010001 >> 48);
  }

  const u8* plane_;
  size_t size_;
  int usual_ = 0;
  int deviation_ = 0;
};

}  // namespace sealift::core::planes
