// How the pipeline reaches memory that the host cannot address.
#pragma once

#include <cstring>
#include <memory>
#include <sealift/base/common.hpp>

namespace sealift::core {

/// Host memory that a device can copy to and from by itself, with a queue for those copies.
/// Destroying it waits for them.
class Stage : public Pinned {
 public:
  /// Enough for a copy to reach the bus's speed, and little enough to stay in a core's cache.
  static constexpr std::size_t size = std::size_t{2} << 20;

  virtual ~Stage() = default;
  virtual std::byte* memory() = 0;
  /// Queues a copy between memory() and the device, in either direction.
  virtual void copy(void* to, const void* from, std::size_t count) = 0;
  virtual void wait() = 0;
};

/// An accelerator. Whoever hands its memory to the pipeline first waits for the work queued on it.
class Device : public Pinned {
 public:
  /// Called only on the pipeline's own threads, so it may change the thread's current device.
  virtual std::unique_ptr<Stage> stage() = 0;

 protected:
  ~Device() = default;
};

/// One thread's way to a device: it fills one stage while the previous one drains.
class Upload {
 public:
  /// Where to prepare `size` bytes, at most Stage::size, for send().
  SEALIFT_COLD std::byte* reserve(Device& device, std::size_t size) {
    if (&device != device_ || size > Stage::size - used_) {
      if (draining_) draining_->wait();
      draining_ = std::move(filling_);
      filling_ = device.stage();
      device_ = &device;
      used_ = 0;
    }
    used_ += size;
    return filling_->memory() + used_ - size;
  }

  void send(std::byte* to, const std::byte* reserved, std::size_t size) {
    filling_->copy(to, reserved, size);
  }

  SEALIFT_COLD void finish() {
    if (draining_) draining_->wait();
    if (filling_) filling_->wait();
  }

 private:
  Device* device_ = nullptr;
  std::unique_ptr<Stage> filling_;
  std::unique_ptr<Stage> draining_;
  std::size_t used_ = 0;
};

/// Reads many small ranges of a storage. From a device they come through a window, not one by one.
class Window {
 public:
  /// `device` is null for host memory. Nothing from `end` on is read.
  Window(const std::byte* storage, u64 end, Device* device)
      : storage_(storage), end_(end), stage_(device ? device->stage() : nullptr) {}

  void read(std::byte* to, u64 offset, u64 size) {
    if (!stage_) std::memcpy(to, storage_ + offset, size);
    while (stage_ && size != 0) {
      if (offset - first_ >= held_) move_to(offset);
      const u64 count = size < first_ + held_ - offset ? size : first_ + held_ - offset;
      std::memcpy(to, stage_->memory() + (offset - first_), count);
      to += count;
      offset += count;
      size -= count;
    }
  }

 private:
  SEALIFT_COLD void move_to(u64 offset) {
    first_ = offset;
    held_ = end_ - offset < Stage::size ? end_ - offset : Stage::size;
    stage_->copy(stage_->memory(), storage_ + offset, held_);
    stage_->wait();
  }

  const std::byte* storage_;
  u64 end_;
  std::unique_ptr<Stage> stage_;
  u64 first_ = 0;
  u64 held_ = 0;
};

}  // namespace sealift::core
