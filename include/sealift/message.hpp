#pragma once

#include <memory>
#include <sealift/base/memory.hpp>
#include <span>
#include <vector>

namespace sealift {

/// Owned bytes, aligned so that tensors can adopt them. A good place to receive a frame.
class Bytes {
 public:
  Bytes() = default;
  /// The bytes are not initialized.
  explicit Bytes(std::size_t size) : Bytes(core::allocate(size), size) {}
  Bytes(core::Block block, std::size_t size) : block_(std::move(block)), size_(size) {}
  Bytes(Bytes&& other) noexcept { *this = std::move(other); }
  Bytes& operator=(Bytes&& other) noexcept {
    block_ = std::exchange(other.block_, {});
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~Bytes() = default;

  std::byte* data() { return block_.data; }
  const std::byte* data() const { return block_.data; }
  std::size_t size() const { return size_; }
  std::byte* begin() { return data(); }
  std::byte* end() { return data() + size_; }
  const std::byte* begin() const { return data(); }
  const std::byte* end() const { return data() + size_; }

 private:
  core::Block block_;
  std::size_t size_ = 0;
};

/// A serialized value as read-only frames, which joined are its file. Large tensors are borrowed
/// and kept alive: if one changes before it is read, the reader refuses the message.
class Message {
 public:
  using Frame = std::span<const std::byte>;

  std::span<const Frame> frames() const { return frames_; }

  /// The bytes in all frames.
  std::size_t size() const {
    std::size_t total = 0;
    for (const Frame& frame : frames_) total += frame.size();
    return total;
  }

  /// What keeps frame `i` valid, for a transport that outlives the message.
  const std::shared_ptr<const void>& owner(std::size_t i) const { return owners_[i]; }

  void add_frame(Frame frame, std::shared_ptr<const void> owner) {
    owners_.push_back(std::move(owner));
    frames_.push_back(frame);
  }

 private:
  std::vector<Frame> frames_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace sealift
