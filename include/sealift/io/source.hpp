#pragma once

#include <algorithm>
#include <sealift/base/memory.hpp>
#include <vector>

namespace sealift::core {

/// Gives a message's bytes. One with a size is read in any order, from many threads at once. A
/// stream is read once, in order, and never past the message's end.
class Source : public Pinned {
 public:
  static constexpr u64 stream = ~u64{0};

  explicit Source(u64 size) : size_(size) {}
  virtual ~Source() = default;

  u64 size() const { return size_; }
  bool is_stream() const { return size_ == stream; }

  /// Fills `out`, and returns less only at the end of the input.
  virtual std::size_t read(u64 offset, MutableByteSpan out) = 0;
  /// The range itself, if it lies in memory in one piece.
  virtual const std::byte* peek(u64 /*offset*/, u64 /*size*/) const { return nullptr; }
  /// The range itself, if the reader may keep it and write to it.
  virtual Block adopt(u64 /*offset*/, u64 /*size*/) const { return {}; }

 protected:
  u64 size_;
};

/// A descriptor: a whole file of `size` bytes, or a stream from its current position.
class DescriptorSource : public Source {
 public:
  explicit DescriptorSource(int fd, u64 size = stream) : Source(size), fd_(fd) {}

  std::size_t read(u64 offset, MutableByteSpan out) override {
    return system::read(fd_, out, is_stream() ? system::current_position : offset);
  }

 protected:
  int fd_;
};

/// The file at a path, which may also be a named pipe.
class FileSource final : public DescriptorSource {
 public:
  SEALIFT_COLD FileSource(const char* path, bool map)
      : DescriptorSource(system::open(path, O_RDONLY)), file_(fd_) {
    if (!file_.valid()) system::fail_call("opening the file failed");
    const system::Status status = system::status_of(fd_);
    if (S_ISREG(status.st_mode)) size_ = static_cast<u64>(status.st_size);
    if (map && !is_stream() && size_ != 0) mapping_ = own(system::map_file(fd_, size_), size_);
  }

  const std::byte* peek(u64 offset, u64 size) const override {
    return mapping_.data && offset <= size_ && size <= size_ - offset ? mapping_.data + offset
                                                                      : nullptr;
  }

  Block adopt(u64 offset, u64 /*size*/) const override {
    return mapping_.data ? Block{mapping_.data + offset, mapping_.owner} : Block{};
  }

 private:
  system::OwnedFd file_;
  Block mapping_;
};

/// Frames in memory, cut anywhere.
class FrameSource final : public Source {
 public:
  FrameSource() : Source(0) {}

  /// With an `owner`, the frame is writable and the reader may keep parts of it.
  void add(ByteSpan bytes, std::shared_ptr<const void> owner = nullptr) {
    if (!bytes.empty()) frames_.push_back({size_, bytes, std::move(owner)});
    size_ += bytes.size();
  }

  std::size_t read(u64 offset, MutableByteSpan out) override {
    std::size_t done = 0;
    while (done < out.size() && offset + done < size_) {
      const ByteSpan rest = frame_at(offset + done).from(offset + done);
      const std::size_t size = std::min(rest.size(), out.size() - done);
      std::memcpy(out.data() + done, rest.data(), size);
      done += size;
    }
    return done;
  }

  const std::byte* peek(u64 offset, u64 size) const override {
    const ByteSpan rest = offset < size_ ? frame_at(offset).from(offset) : ByteSpan();
    return size <= rest.size() ? rest.data() : nullptr;
  }

  Block adopt(u64 offset, u64 size) const override {
    const std::byte* data = peek(offset, size);
    const bool aligned = reinterpret_cast<std::uintptr_t>(data) % alignof(std::max_align_t) == 0;
    if (!data || !aligned || !frame_at(offset).owner) return {};
    return {const_cast<std::byte*>(data), frame_at(offset).owner};
  }

 private:
  struct Frame {
    u64 offset;
    ByteSpan bytes;
    std::shared_ptr<const void> owner;

    ByteSpan from(u64 position) const { return bytes.subspan(position - offset); }
  };

  const Frame& frame_at(u64 offset) const {
    return *std::prev(std::ranges::upper_bound(frames_, offset, {}, &Frame::offset));
  }

  std::vector<Frame> frames_;
};

}  // namespace sealift::core
