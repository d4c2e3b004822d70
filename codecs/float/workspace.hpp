#pragma once

#include <cstdlib>
#include <new>
#include <sealift/codecs/float/kernels.hpp>
#include <sealift/codecs/zstd.hpp>

namespace sealift::core::planes {

/// The first byte of a plane. Below `raw`, it is a leaf's number of index bits.
enum Tag : u8 { raw = 8, plain_fork = 9, coded_fork = 10, zstd_frame = 11, levelled = 12 };

inline constexpr size_t max_chunk = size_t{1} << 19;
inline constexpr size_t max_depth = 32;
inline constexpr unsigned max_masks = 2;

/// What the writer and the reader of one codec instance share.
class Workspace {
 public:
  const Kernels& kernels;
  ZstdCodec zstd;

  explicit Workspace(const Kernels& loops) : kernels(loops) {}
  ~Workspace() { std::free(memory_); }

  /// Makes room for a chunk of `size` elements, and forgets all arrays.
  [[gnu::cold]] void prepare(size_t size, size_t width) {
    // Beside the planes, a plane's coder holds up to 4 arrays of that size at once. Masks and
    // bitmaps take less than 1/8 each, at each level. Pages that are never used cost nothing.
    const size_t needed = (width + 5) * size + (2 * max_depth + max_masks) * bitmap_size(size) +
                          8 * (2 * max_depth + max_width) * overrun;
    used_ = 0;
    limit_ = needed;
    // The spare end is for a merge whose bitmap changed after it was counted, as a borrowed frame's
    // can. It then reads too far, by at most a plane.
    const size_t capacity = padded(needed + size);
    if (capacity <= capacity_) return;
    std::free(memory_);
    memory_ = static_cast<u8*>(std::aligned_alloc(overrun, capacity));
    capacity_ = memory_ ? capacity : 0;
    if (!memory_) throw std::bad_alloc();
  }

  /// Scratch arrays with room for the kernels' overrun, which last as long as their scope.
  class Scope {
   public:
    explicit Scope(Workspace& space) : space_(space), start_(space.used_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { space_.used_ = start_; }

    u8* take(size_t size) {
      u8* array = space_.memory_ + space_.used_;
      space_.used_ += padded(size);
      if (space_.used_ > space_.limit_) throw std::bad_alloc();
      return array;
    }

   private:
    Workspace& space_;
    size_t start_;
  };

 private:
  static size_t padded(size_t size) { return (size / overrun + 2) * overrun; }

  u8* memory_ = nullptr;
  size_t capacity_ = 0;
  size_t limit_ = 0;
  size_t used_ = 0;
};

using Scope = Workspace::Scope;

inline std::span<const std::byte> bytes_at(const u8* data, size_t size) {
  return {reinterpret_cast<const std::byte*>(data), size};
}

inline std::span<std::byte> room_at(u8* data, size_t size) {
  return {reinterpret_cast<std::byte*>(data), size};
}

}  // namespace sealift::core::planes
