#include "common/examples.hpp"

#include <array>
#include <bitset>
#include <random>

namespace sealift::programs {

// Uses the engines' own output: the distributions differ between standard libraries.
Examples generate_examples(std::size_t count, unsigned seed) {
  constexpr std::size_t side = image_side;
  constexpr std::size_t tile = 4;
  constexpr std::size_t tiles_across = side / tile + 1;
  constexpr unsigned contrast = 80;

  std::array<std::bitset<tiles_across * tiles_across>, class_count> patterns;
  std::mt19937_64 fixed;
  for (auto& pattern : patterns) pattern = fixed();

  Examples examples;
  examples.pixels.reserve(count * side * side);
  std::mt19937 random(seed);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t label = random() % class_count;
    const std::size_t top = random() % tile;
    const std::size_t left = random() % tile;
    examples.labels.push_back(static_cast<std::uint8_t>(label));
    for (std::size_t y = top; y < top + side; ++y) {
      for (std::size_t x = left; x < left + side; ++x) {
        const bool lit = patterns[label][y / tile * tiles_across + x / tile];
        const auto noise = random() % (256 - contrast);
        examples.pixels.push_back(static_cast<std::uint8_t>(noise + (lit ? contrast : 0)));
      }
    }
  }
  return examples;
}

}  // namespace sealift::programs
