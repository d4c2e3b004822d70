#pragma once

#include <memory>
#include <sealift/codecs/codec.hpp>
#include <sealift/format/preamble.hpp>
#ifndef SEALIFT_NO_ZSTD
#include <sealift/codecs/float.hpp>
#include <sealift/codecs/zstd.hpp>
#endif

namespace sealift::core {

/// The codecs that a program has added.
class CodecSet {
 public:
  virtual ~CodecSet() = default;

  /// A new instance, or null if there is no codec of that name.
  virtual std::unique_ptr<Codec> make_codec(std::string_view name) const = 0;
};

template <bool Encodes>
std::unique_ptr<Codec> make_built_in_codec([[maybe_unused]] std::string_view name) {
#ifndef SEALIFT_NO_ZSTD
  if (name == "zstd") return std::make_unique<ZstdCodec>();
  if (name == "float")
    return std::make_unique<std::conditional_t<Encodes, FloatCodec, FloatDecoder>>();
#endif
  return nullptr;
}

/// An instance of make_built_in_codec(). Passing it as a value lets a translation unit that never
/// compresses leave out the encoders, which are an eighth of its compile time.
using BuiltInCodecs = std::unique_ptr<Codec> (*)(std::string_view name);

/// Null for "none". `codecs` may be null, and comes before the built-in ones.
SEALIFT_COLD std::unique_ptr<Codec> open_codec(const CodecSet* codecs, BuiltInCodecs built_in,
                                               std::string_view name) {
  if (name == no_codec) return nullptr;
  auto codec = codecs ? codecs->make_codec(name) : nullptr;
  if (!codec) codec = built_in(name);
  if (!codec) {
    fail(ErrorKind::unsupported,
         {"this program has no codec named '", name, "'; ",
          name == "zstd" || name == "float"
              ? "build it without SEALIFT_NO_ZSTD"
              : "'none', 'zstd' and 'float' are built in, and C++ can add others with add_codec"});
  }
  return codec;
}

}  // namespace sealift::core
