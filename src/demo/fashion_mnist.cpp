#include "demo/fashion_mnist.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "demo/idx.hpp"

namespace sealift::programs {
namespace {

namespace fs = std::filesystem;
using std::to_string;

[[noreturn]] void refuse(const fs::path& path, const std::string& problem) {
  throw std::runtime_error("'" + path.string() + "' " + problem);
}

fs::path find_file(const fs::path& folder, const std::string& name) {
  if (fs::exists(folder / name)) return folder / name;
  if (fs::exists(folder / (name + ".gz"))) return folder / (name + ".gz");
  refuse(folder, "has neither " + name + " nor " + name + ".gz");
}

Examples read_examples(const fs::path& folder, const std::string& split) {
  const fs::path images_path = find_file(folder, split + "-images-idx3-ubyte");
  const fs::path labels_path = find_file(folder, split + "-labels-idx1-ubyte");
  IdxArray images = read_idx(images_path, 3);
  IdxArray labels = read_idx(labels_path, 1);
  if (images.shape[1] != image_side || images.shape[2] != image_side) {
    refuse(images_path, "has images of " + to_string(images.shape[1]) + " by " +
                            to_string(images.shape[2]) + " pixels, but the model needs " +
                            to_string(image_side) + " by " + to_string(image_side));
  }
  if (images.shape[0] == 0) refuse(images_path, "has no images");
  if (labels.shape[0] != images.shape[0]) {
    refuse(labels_path, "has " + to_string(labels.shape[0]) + " labels for " +
                            to_string(images.shape[0]) + " images");
  }
  if (const int highest = std::ranges::max(labels.values); highest >= class_count) {
    refuse(labels_path, "has the label " + to_string(highest) + ", but the classes are 0 to " +
                            to_string(class_count - 1));
  }
  return {std::move(images.values), std::move(labels.values)};
}

}  // namespace

Dataset read_fashion_mnist(const fs::path& folder) {
  if (!fs::is_directory(folder)) refuse(folder, "is not a folder");
  return {read_examples(folder, "train"), read_examples(folder, "t10k")};
}

}  // namespace sealift::programs
