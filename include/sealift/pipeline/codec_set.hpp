#pragma once

#include <memory>
#include <sealift/codecs/codec.hpp>
#include <sealift/format/preamble.hpp>
#ifndef SEALIFT_NO_ZSTD
#include <sealift/codecs/float.hpp>
#include <sealift/codecs/zstd.hpp>
#endif

namespace sealift::core {

/// The codecs that a writer or reader can use. This base has the built-in ones.
class CodecSet {
 public:
  virtual ~CodecSet() = default;

  /// A new instance, or null if there is no codec of that name.
  virtual std::unique_ptr<Codec> make_codec([[maybe_unused]] std::string_view name) const {
#ifndef SEALIFT_NO_ZSTD
    if (name == "zstd") return std::make_unique<ZstdCodec>();
    if (name == "float") return std::make_unique<FloatCodec>();
#endif
    return nullptr;
  }
};

/// Null for "none". `codecs` may be null, for the built-in ones.
SEALIFT_COLD std::unique_ptr<Codec> open_codec(const CodecSet* codecs, std::string_view name) {
  if (name == no_codec) return nullptr;
  auto codec = codecs ? codecs->make_codec(name) : CodecSet().make_codec(name);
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
