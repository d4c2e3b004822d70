#pragma once

#include <filesystem>

#include "common/examples.hpp"

namespace sealift::programs {

struct Dataset {
  Examples train;
  Examples test;
};

/// Reads the four IDX files under their published names, with or without ".gz".
Dataset read_fashion_mnist(const std::filesystem::path& folder);

}  // namespace sealift::programs
