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

/// A codec's name, from any string. It brings the built-in codecs with it, so that only a
/// translation unit that names one compiles their encoders: an eighth of its time.
class CodecName : public std::string_view {
 public:
  constexpr CodecName() : std::string_view(no_codec) {}
  template <std::convertible_to<std::string_view> Text>
  constexpr CodecName(const Text& name) : CodecName(name, &make_built_in_codec<true>) {}

  /// Its codec may be unable to compress.
  static CodecName for_reading(std::string_view name) {
    return {name, &make_built_in_codec<false>};
  }

  std::unique_ptr<Codec> make_built_in() const { return make_(*this); }

 private:
  using Make = std::unique_ptr<Codec> (*)(std::string_view);

  constexpr CodecName(std::string_view name, Make make) : std::string_view(name), make_(make) {}

  Make make_ = &make_built_in_codec<false>;
};

/// Null for "none". `codecs` may be null, and comes before the built-in ones.
SEALIFT_COLD std::unique_ptr<Codec> open_codec(const CodecSet* codecs, const CodecName& name) {
  if (name == no_codec) return nullptr;
  auto codec = codecs ? codecs->make_codec(name) : nullptr;
  if (!codec) codec = name.make_built_in();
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
