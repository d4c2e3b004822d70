#pragma once

#include <cstdlib>
#include <memory>
#include <sealift/io/system.hpp>

namespace sealift::core {

/// Buffers start on this boundary, in a message and in memory.
inline constexpr std::size_t alignment = 64;

/// From this size a buffer is worth a frame, a system call or pages of its own.
inline constexpr std::size_t large_buffer = std::size_t{64} << 10;

/// Writable bytes, and what keeps them alive.
struct Block {
  std::byte* data = nullptr;
  std::shared_ptr<const void> owner;
};

/// Takes over memory from the heap, or `mapped` bytes of pages.
SEALIFT_OUTLINE Block own(std::byte* data, std::size_t mapped) {
  struct Release {
    std::size_t mapped;
    void operator()(void* memory) const {
      mapped != 0 ? system::unmap(memory, mapped) : std::free(memory);
    }
  };
  return {data, std::shared_ptr<const void>(static_cast<void*>(data), Release{mapped})};
}

/// Uninitialized blocks that share huge pages, yet are each returned to the system on their own.
/// Call reserve() for every block, then take() for every block.
class Arena : Pinned {
 public:
  ~Arena() {
    if (next_) system::unmap(next_, left_);
  }

  void reserve(std::size_t size) { left_ += paged_size(size); }

  SEALIFT_OUTLINE Block take(std::size_t size) {
    const std::size_t paged = paged_size(size);
    // Below a few huge pages, the heap's recycled memory is faster than fresh pages.
    if (paged == 0 || (!next_ && left_ < 2 * system::huge_page)) {
      void* data = std::aligned_alloc(alignment, round_up(size + 1, alignment));
      if (!data) throw std::bad_alloc();
      return own(static_cast<std::byte*>(data), 0);
    }
    if (!next_) next_ = system::map_pages(left_);
    next_ += paged;
    left_ -= paged;
    return own(next_ - paged, paged);
  }

 private:
  static std::size_t paged_size(std::size_t size) {
    return size < large_buffer ? 0 : round_up(size, system::page_size());
  }

  std::byte* next_ = nullptr;
  std::size_t left_ = 0;
};

SEALIFT_COLD Block allocate(std::size_t size) {
  Arena arena;
  arena.reserve(size);
  return arena.take(size);
}

}  // namespace sealift::core
