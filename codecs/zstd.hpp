#pragma once

#include <zstd.h>
#include <zstd_errors.h>

#include <new>
#include <sealift/codecs/codec.hpp>
#include <stdexcept>

namespace sealift {

/// One Zstandard frame per chunk.
class ZstdCodec final : public Codec {
 public:
  /// Higher levels gain almost nothing on weights, at several times the cost.
  explicit ZstdCodec(int level = 1) : level_(level) {}
  ~ZstdCodec() override {
    ZSTD_freeCCtx(encoder_);
    ZSTD_freeDCtx(decoder_);
  }

  std::size_t encode(std::span<const std::byte> in, std::span<std::byte> out,
                     std::string_view /*dtype*/) override {
    if (!encoder_ && !(encoder_ = ZSTD_createCCtx())) throw std::bad_alloc();
    const auto size =
        ZSTD_compressCCtx(encoder_, out.data(), out.size(), in.data(), in.size(), level_);
    return ZSTD_getErrorCode(size) == ZSTD_error_dstSize_tooSmall ? 0 : checked(size);
  }

  void decode(std::span<const std::byte> in, std::span<std::byte> out) override {
    if (!decoder_ && !(decoder_ = ZSTD_createDCtx())) throw std::bad_alloc();
    // The one-shot call decodes straight into `out`, so no size that the frame declares is used.
    const auto size = ZSTD_decompressDCtx(decoder_, out.data(), out.size(), in.data(), in.size());
    if (checked(size) != out.size()) throw std::runtime_error("the frame is too short");
  }

 private:
  static std::size_t checked(std::size_t result) {
    if (ZSTD_isError(result)) throw std::runtime_error(ZSTD_getErrorName(result));
    return result;
  }

  int level_;
  ZSTD_CCtx* encoder_ = nullptr;
  ZSTD_DCtx* decoder_ = nullptr;
};

}  // namespace sealift
