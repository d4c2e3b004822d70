#include "demo/idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>

namespace sealift::programs {
namespace {

using std::to_string;

/// Returns less than `size` only at the end of the file. The size may come from the file, so the
/// result grows as the bytes arrive.
std::vector<std::uint8_t> read_up_to(gzFile file, std::size_t size) {
  constexpr std::size_t block = 1 << 20;
  std::vector<std::uint8_t> bytes;
  while (bytes.size() < size) {
    const std::size_t done = bytes.size();
    const auto wanted = static_cast<unsigned>(std::min(block, size - done));
    bytes.resize(done + wanted);
    const int got = gzread(file, bytes.data() + done, wanted);
    int status = Z_OK;
    gzerror(file, &status);
    if (status == Z_ERRNO) throw std::runtime_error(std::strerror(errno));
    if (status == Z_BUF_ERROR) throw std::runtime_error("its gzip stream is cut short");
    if (status != Z_OK || got < 0) throw std::runtime_error("its gzip stream is damaged");
    bytes.resize(done + static_cast<std::size_t>(got));
    if (got == 0) break;
  }
  return bytes;
}

std::vector<std::uint8_t> read_exactly(gzFile file, std::size_t size, const char* part) {
  std::vector<std::uint8_t> bytes = read_up_to(file, size);
  if (bytes.size() == size) return bytes;
  throw std::runtime_error("it is cut short: expected " + to_string(size) + " bytes of " + part +
                           ", found " + to_string(bytes.size()));
}

IdxArray parse(gzFile file, std::uint8_t rank) {
  constexpr std::uint8_t unsigned_byte = 8;
  const std::vector<std::uint8_t> magic{0, 0, unsigned_byte, rank};
  if (read_exactly(file, magic.size(), "header") != magic) {
    throw std::runtime_error("it is not a " + to_string(rank) + "-dimensional IDX file of bytes");
  }
  IdxArray array;
  std::size_t count = 1;
  for (int i = 0; i < rank; ++i) {
    std::uint32_t size = 0;
    for (const std::uint8_t byte : read_exactly(file, 4, "header")) size = size << 8 | byte;
    if (size != 0 && count > std::numeric_limits<std::size_t>::max() / size) {
      throw std::runtime_error("its dimensions are impossibly large");
    }
    count *= size;
    array.shape.push_back(size);
  }
  array.values = read_exactly(file, count, "data");
  // Reading to the end also makes zlib verify its checksum.
  if (!read_up_to(file, 1).empty()) {
    throw std::runtime_error("it has more than the " + to_string(count) + " values it declares");
  }
  return array;
}

}  // namespace

IdxArray read_idx(const std::filesystem::path& path, std::uint8_t rank) try {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) throw std::runtime_error(std::strerror(errno));
  return parse(file.get(), rank);
} catch (const std::runtime_error& error) {
  throw std::runtime_error("cannot read '" + path.string() + "': " + error.what());
}

}  // namespace sealift::programs
