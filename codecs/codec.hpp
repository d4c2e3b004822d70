#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace sealift {

/// Compresses chunks of at most 512 KiB, each on its own.
/// Every thread gets its own instance, so a codec may keep scratch state without locks. Its output
/// must depend on the arguments alone, or equal values stop giving equal messages.
class Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Returns the number of bytes written, or 0 if they don't fit: the chunk is then stored as it
  /// is. `dtype` names the elements, such as "float32", and is empty for other data.
  virtual std::size_t encode(std::span<const std::byte> in, std::span<std::byte> out,
                             std::string_view dtype) = 0;

  /// Fills `out` exactly, or throws. `in` comes from a message and may be malformed.
  virtual void decode(std::span<const std::byte> in, std::span<std::byte> out) = 0;
};

}  // namespace sealift
