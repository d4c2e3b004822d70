// Turns whatever a user reads from into a Source.
#pragma once

#include <sealift/io/source.hpp>
#include <sealift/message.hpp>
#include <sealift/registry/options.hpp>

namespace sealift::core {

template <class Range>
concept ByteRange = requires(const Range& range) {
  std::size(range);
  requires sizeof(*std::data(range)) == 1;
};

template <class Range>
concept FrameRange = requires(const Range& range) {
  requires ByteRange<std::remove_cvref_t<decltype(*std::begin(range))>>;
};

template <class Stream>
concept InputStream = requires(Stream& stream, char* data) { stream.read(data, 1).gcount(); };

/// Frames that own their bytes alone, so that moving them in gives those away.
template <class Frame>
inline constexpr bool owns_bytes = std::is_same_v<Frame, Bytes>;
template <class Byte, class Allocator>
inline constexpr bool owns_bytes<std::vector<Byte, Allocator>> = true;

template <InputStream Stream>
class StreamSource final : public Source {
 public:
  explicit StreamSource(Stream& from) : Source(Source::stream), stream_(from) {}

  std::size_t read(u64 /*offset*/, MutableByteSpan out) override {
    if (stream_.fail() && !stream_.eof()) fail(ErrorKind::io, {"the stream is not readable"}, EIO);
    stream_.read(reinterpret_cast<char*>(out.data()), static_cast<i64>(out.size()));
    if (stream_.bad()) fail(ErrorKind::io, {"reading the stream failed"}, EIO);
    return static_cast<std::size_t>(stream_.gcount());
  }

 private:
  Stream& stream_;
};

template <ByteRange Range>
ByteSpan bytes_of(const Range& range) {
  return {reinterpret_cast<const std::byte*>(std::data(range)), std::size(range)};
}

template <class From>
std::unique_ptr<Source> open_input(From&& from) {
  using Plain = std::remove_cvref_t<From>;
  if constexpr (std::is_same_v<Plain, Descriptor>) {
    return std::make_unique<DescriptorSource>(from.fd);
  } else if constexpr (InputStream<Plain>) {
    return std::make_unique<StreamSource<Plain>>(from);
  } else if constexpr (std::is_same_v<Plain, Message>) {
    return open_input(from.frames());
  } else if constexpr (ByteRange<Plain>) {
    auto source = std::make_unique<FrameSource>();
    source->add(bytes_of(from));
    return source;
  } else {
    static_assert(FrameRange<Plain>,
                  "sealift reads from a Message, contiguous bytes, a range of such frames, a "
                  "Descriptor or a std::istream");
    auto source = std::make_unique<FrameSource>();
    for (auto&& frame : from) {
      using Frame = std::remove_reference_t<decltype(frame)>;
      if constexpr (std::is_same_v<From, std::vector<std::remove_const_t<Frame>>> &&
                    owns_bytes<Frame>) {
        const auto owner = std::make_shared<Frame>(std::move(frame));
        source->add(bytes_of(*owner), owner);
      } else {
        source->add(bytes_of(frame));
      }
    }
    return source;
  }
}

}  // namespace sealift::core
