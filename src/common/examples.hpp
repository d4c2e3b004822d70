#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sealift::programs {

inline constexpr int image_side = 28;
inline constexpr int class_count = 10;

/// Labelled grey images, in the shape of Fashion-MNIST's.
struct Examples {
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> labels;
};

/// Shifted, noisy copies of one pattern for each class. The patterns are the same for every seed,
/// so what is learned from one seed can be tested on another.
Examples generate_examples(std::size_t count, unsigned seed);

}  // namespace sealift::programs
