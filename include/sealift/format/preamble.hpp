#pragma once

#include <cstring>
#include <sealift/base/hash.hpp>
#include <sealift/format/foreign.hpp>
#include <sealift/version.hpp>
#include <string_view>

namespace sealift::core {

inline constexpr u32 format_version = 1;
inline constexpr std::string_view magic = "\x89SLIFT\r\n";
inline constexpr std::string_view no_codec = "none";

/// The first 64 bytes of a message.
struct Preamble {
  static constexpr u16 unchecked = 1;  ///< A required flag: the buffers' chunks have no hashes.
  static constexpr std::size_t longest_codec_name = 32;

  char signature[8];
  u32 version;
  u16 required_flags;
  u16 optional_flags;
  u64 manifest_size;
  char codec[longest_codec_name];
  u64 own_hash;

  std::string_view codec_name() const { return {codec, ::strnlen(codec, sizeof codec)}; }
  bool has_hashes() const { return (required_flags & unchecked) == 0; }
  u64 computed_hash() const { return hash(this, offsetof(Preamble, own_hash)); }
};
static_assert(sizeof(Preamble) == 64);

SEALIFT_COLD Preamble make_preamble(u64 manifest_size, std::string_view codec, bool hashes) {
  Preamble preamble{{}, format_version, hashes ? u16{0} : Preamble::unchecked, 0, manifest_size, {},
                    0};
  std::memcpy(preamble.signature, magic.data(), magic.size());
  codec.copy(preamble.codec, sizeof preamble.codec);
  preamble.own_hash = preamble.computed_hash();
  return preamble;
}

/// `size` is how much of the preamble the input had.
SEALIFT_COLD void check_preamble(const Preamble& preamble, std::size_t size) {
  const std::string_view start(reinterpret_cast<const char*>(&preamble), size);
  if (size == 0) fail(ErrorKind::damaged, {"the input is empty"});
  if (!magic.starts_with(start.substr(0, magic.size()))) {
    fail(ErrorKind::damaged,
         {"the input is not a sealift message: it is ", describe_foreign(start)});
  }
  if (size < sizeof preamble) {
    fail(ErrorKind::damaged, {"the message is cut short after ", size, " bytes"});
  }
  if (preamble.own_hash != preamble.computed_hash()) {
    fail(ErrorKind::damaged, {"the message's preamble is damaged: its checksum does not match"});
  }
  if (preamble.version != format_version) {
    fail(ErrorKind::unsupported,
         {"the message has format version ", preamble.version,
          ", and sealift " SEALIFT_VERSION " reads version ", format_version, "; upgrade sealift"});
  }
  if ((preamble.required_flags & ~Preamble::unchecked) != 0) {
    fail(ErrorKind::unsupported, {"the message needs features (flags ", preamble.required_flags,
                                  ") that sealift " SEALIFT_VERSION " lacks; upgrade sealift"});
  }
}

}  // namespace sealift::core
