#pragma once

#include <sealift/codecs/float/dispatch.hpp>
#include <sealift/codecs/float/reader.hpp>
#include <sealift/codecs/float/writer.hpp>

namespace sealift {

/// The reading half of FloatCodec.
class FloatDecoder : public Codec {
 public:
  explicit FloatDecoder(const core::planes::Kernels& kernels =
                            core::planes::fastest_kernels<core::planes::Use::reading>())
      : space_(kernels) {}

  std::size_t encode(std::span<const std::byte> /*in*/, std::span<std::byte> /*out*/,
                     std::string_view /*dtype*/) override {
    throw std::logic_error("a FloatDecoder cannot encode");
  }

  [[gnu::cold]] void decode(std::span<const std::byte> in, std::span<std::byte> out) final {
    using namespace core::planes;
    Reader(space_, reinterpret_cast<const u8*>(in.data()), in.size())
        .read_chunk(reinterpret_cast<u8*>(out.data()), out.size());
  }

 protected:
  core::planes::Workspace space_;
};

/// Lossless compression for tensors. Each byte of an element goes to a plane of its own, and each
/// plane is stored in the way that suits it. docs/format.md specifies the bytes.
class FloatCodec final : public FloatDecoder {
 public:
  explicit FloatCodec(const core::planes::Kernels& kernels =
                          core::planes::fastest_kernels<core::planes::Use::both>())
      : FloatDecoder(kernels) {}

  [[gnu::cold]] std::size_t encode(std::span<const std::byte> in, std::span<std::byte> out,
                                   std::string_view dtype) override {
    using namespace core::planes;
    const auto* bytes = reinterpret_cast<const u8*>(in.data());
    const auto write = [&](Recipe recipe, std::size_t room) {
      return Writer(space_, recipe, reinterpret_cast<u8*>(out.data()), room)
          .write_chunk(bytes, in.size());
    };
    Recipe recipe = recipe_for(dtype);
    const Recurrence recurring(bytes, in.size(), recipe.shape.width);
    recipe.tries_zstd |= recurring.runs;
    const std::size_t size = write(recipe, out.size());
    if (!recurring.values || (size != 0 && size < in.size() / 8)) return size;
    // zstd finds whole elements again. This is rare, so a second attempt may overwrite the first.
    const std::size_t whole = write(recipe_for({}), size != 0 ? size : out.size());
    return whole != 0 || size == 0 ? whole : write(recipe, out.size());
  }

 private:
  /// The rotation makes the top plane a float's exponent, or its low 8 bits.
  [[gnu::cold]] static core::planes::Recipe recipe_for(std::string_view dtype) {
    static constexpr struct {
      const char* name;
      core::planes::Shape shape;
    } known[] = {
        {"float32", {4, 1}},   {"bfloat16", {2, 1}},  {"float16", {2, 1}},    {"float64", {8, 4}},
        {"complex32", {2, 1}}, {"complex64", {4, 1}}, {"complex128", {8, 4}}, {"int16", {2, 0}},
        {"uint16", {2, 0}},    {"int32", {4, 0}},     {"uint32", {4, 0}},     {"int64", {8, 0}},
        {"uint64", {8, 0}},
    };
    for (const auto& [name, shape] : known) {
      if (dtype == name) return {shape, false};
    }
    // Bytes are often text or files, and not numbers.
    return {{1, 0}, dtype.empty() || dtype == "uint8"};
  }
};

}  // namespace sealift
