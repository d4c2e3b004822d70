#pragma once

#include <fuzz/target.hpp>
#include <optional>
#include <sealift/pipeline/decoder.hpp>

namespace fuzz {

using namespace sealift::core;
using sealift::ErrorKind;

/// Bytes as a stream, which holds its reader to one pass.
class Stream final : public Source {
 public:
  explicit Stream(std::string_view bytes) : Source(stream), bytes_(bytes) {}

  std::size_t read(u64 offset, MutableByteSpan out) override {
    if (out.empty() || has_ended()) return 0;
    require(offset == position_, "a stream is read in order");
    const std::size_t size = bytes_.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
    position_ += size;
    return size;
  }

  bool has_ended() const { return position_ == bytes_.size(); }

 private:
  std::string_view bytes_;
  std::size_t position_ = 0;
};

/// Bytes as frames that a reader may adopt. Each ends where its allocation does.
inline std::unique_ptr<Source> frames_of(std::string_view bytes, std::size_t frame_size = ~0UL) {
  auto source = std::make_unique<FrameSource>();
  for (; !bytes.empty(); bytes.remove_prefix(std::min(frame_size, bytes.size()))) {
    const std::string_view part = bytes.substr(0, frame_size);
    const auto frame = std::make_shared<std::vector<char>>(part.begin(), part.end());
    source->add(std::as_bytes(std::span(*frame)), frame);
  }
  return source;
}

/// The kind of error, if `action` refuses its input.
inline std::optional<ErrorKind> refusal_of(FunctionRef<void()> action) {
  try {
    action();
    return {};
  } catch (const sealift::Error& error) {
    require(error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::io, error.what());
    require(!std::string_view(error.what()).ends_with("out of memory"), error.what());
    return error.kind();
  }
}

inline std::string_view buffer_of(Decoder& decoder, u32 buffer) {
  return {reinterpret_cast<const char*>(decoder.block(buffer).data),
          decoder.graph().buffers[buffer].size};
}

}  // namespace fuzz
