// Writes a small generated data set into the current folder, as Fashion-MNIST's four IDX files.

#include <fstream>
#include <initializer_list>
#include <string>

#include "common/examples.hpp"

namespace {

using namespace sealift::programs;

void write_idx(const std::string& name, std::initializer_list<unsigned> shape,
               const std::vector<std::uint8_t>& values) {
  std::ofstream file(name, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  const auto put_word = [&](std::size_t word) {
    for (const int shift : {24, 16, 8, 0}) file.put(static_cast<char>(word >> shift));
  };
  put_word(0x800 + shape.size());
  for (const unsigned size : shape) put_word(size);
  for (const std::uint8_t value : values) file.put(static_cast<char>(value));
  file.close();
}

void write_split(const std::string& split, unsigned count, unsigned seed) {
  const Examples examples = generate_examples(count, seed);
  write_idx(split + "-images-idx3-ubyte", {count, image_side, image_side}, examples.pixels);
  write_idx(split + "-labels-idx1-ubyte", {count}, examples.labels);
}

}  // namespace

int main() {
  write_split("train", 2000, 1);
  write_split("t10k", 300, 2);
}
