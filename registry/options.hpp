#pragma once

#include <cstdint>
#include <sealift/device/device_map.hpp>
#include <sealift/registry/registry.hpp>
#include <string_view>

namespace sealift {

struct WriteOptions {
  /// "none", "zstd", "float", or a name from Registry::add_codec.
  std::string_view codec = "none";
  /// Hash the buffers, so that readers can detect damage.
  bool checksum = true;
  /// The most threads to use. 0 follows the CPUs that the process may use.
  unsigned threads = 0;
  /// Null for sealift::registry().
  const Registry* registry = nullptr;
  /// Internal.
  core::BuiltInCodecs built_in_codecs = &core::make_built_in_codec<true>;
};

namespace core {
/// For a call without options, which needs no codec.
inline constexpr WriteOptions no_write_options{.built_in_codecs = nullptr};
}  // namespace core

struct ReadOptions {
  /// Reads only the part with this dotted name, such as "model" or "model.fc.weight".
  std::string_view at = {};
  /// Where tensors go: "cpu", "cuda:1", or pairs such as {{"cuda:0", "cuda:1"}}. By default each
  /// returns to its device, or else to the current one of that type, or else to the CPU.
  DeviceMap device = {};
  /// Large tensors in a file without a codec point into a private mapping of it.
  bool mmap = false;
  /// Check the buffers' hashes. The manifest's are always checked.
  bool verify = true;
  /// For restore(): when false, what doesn't match is skipped and reported.
  bool strict = true;
  /// The most threads to use. 0 follows the CPUs that the process may use.
  unsigned threads = 0;
  /// The most memory that the message may claim. 0 is the machine's memory.
  std::uint64_t max_bytes = 0;
  /// Null for sealift::registry().
  const Registry* registry = nullptr;
};

/// A file's path: a C string, a std::string, a std::string_view or a std::filesystem::path.
class Path {
 public:
  Path(const char* path) : Path(std::string_view(path)) {}
  Path(const std::string& path) : Path(std::string_view(path)) {}
  SEALIFT_COLD Path(std::string_view path) : path_(path) {
    if (path.empty() || path.find('\0') != std::string_view::npos) {
      core::fail(ErrorKind::invalid, {"the path '", path, "' is empty or has a zero byte"});
    }
  }
  template <class FilesystemPath>
    requires requires { FilesystemPath::preferred_separator; }
  Path(const FilesystemPath& path) : Path(path.native()) {}

  const std::string& string() const { return path_; }

 private:
  std::string path_;
};

/// An open pipe, socket or file, used from its current position and left open.
struct Descriptor {
  int fd = -1;
};

}  // namespace sealift
