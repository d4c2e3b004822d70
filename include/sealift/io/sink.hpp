#pragma once

#include <sealift/io/system.hpp>

namespace sealift::core {

/// Takes a message's bytes in order. Calls may come from any thread, but never at the same time.
class Sink : public Pinned {
 public:
  virtual ~Sink() = default;
  /// Comes first, for a large message, with the most that its size can be.
  virtual void expect(u64 /*size*/) {}
  virtual void write(ByteSpan bytes) = 0;
  /// As write(), for bytes that stay as they are until flush().
  virtual void lend(ByteSpan bytes) { write(bytes); }
  virtual void flush() {}
};

/// A pipe, socket or any other descriptor, from its current position.
class DescriptorSink final : public Sink {
 public:
  explicit DescriptorSink(int fd) : fd_(fd) {}
  void expect(u64 /*size*/) override { system::widen_pipe_hint(fd_); }
  void write(ByteSpan bytes) override { system::write_to_peer(fd_, bytes); }

 private:
  int fd_;
};

/// Memory that is known to be large enough.
class MemorySink final : public Sink {
 public:
  explicit MemorySink(std::byte* start) : end_(start) {}
  void write(ByteSpan bytes) override {
    std::memcpy(end_, bytes.data(), bytes.size());
    end_ += bytes.size();
  }

 private:
  std::byte* end_;
};

}  // namespace sealift::core
