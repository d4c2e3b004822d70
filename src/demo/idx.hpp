#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace sealift::programs {

struct IdxArray {
  std::vector<std::uint32_t> shape;
  std::vector<std::uint8_t> values;
};

/// Reads an IDX file of unsigned bytes with `rank` dimensions, gzipped or not. Errors name the
/// file.
IdxArray read_idx(const std::filesystem::path& path, std::uint8_t rank);

}  // namespace sealift::programs
