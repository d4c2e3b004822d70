#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8,
              "sealift needs a 64-bit little-endian platform");

// Every translation unit compiles the engine, so code that runs once per message is optimized for
// size and emitted once. That is what keeps users' builds short.
#if __has_cpp_attribute(gnu::noipa)
#define SEALIFT_OUTLINE [[gnu::noipa]] inline
#else
#define SEALIFT_OUTLINE [[gnu::noinline]] inline
#endif
#define SEALIFT_COLD [[gnu::cold]] SEALIFT_OUTLINE

namespace sealift::core {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;
using ByteSpan = std::span<const std::byte>;
using MutableByteSpan = std::span<std::byte>;

/// An index that refers to nothing.
inline constexpr u32 no_index = 0xFFFFFFFF;

constexpr u64 round_up(u64 size, u64 unit) {
  return (size + unit - 1) / unit * unit;
}

/// A read-only view of rows. Each instance of std::span costs some 15 ms of compile time, and the
/// engine would have twenty.
template <class Row>
class Rows {
 public:
  Rows() = default;
  Rows(const Row* data, std::size_t size) : data_(data), size_(size) {}
  template <std::size_t Size>
  Rows(const Row (&rows)[Size]) : Rows(rows, Size) {}

  const Row* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::size_t size_bytes() const { return size_ * sizeof(Row); }
  bool empty() const { return size_ == 0; }
  const Row* begin() const { return data_; }
  const Row* end() const { return data_ + size_; }
  const Row& operator[](std::size_t i) const { return data_[i]; }
  const Row& front() const { return data_[0]; }
  const Row& back() const { return data_[size_ - 1]; }
  Rows first(std::size_t count) const { return {data_, count}; }
  Rows from(std::size_t start) const { return {data_ + start, size_ - start}; }

 private:
  const Row* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Base of the classes that others point to, and that therefore never move.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

/// A reference to a callable, as C++26's std::function_ref: it lets templates call into
/// non-template code.
template <class Signature>
class FunctionRef;

template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* self, Args... args) -> Result {
          return (*static_cast<const Callable*>(self))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace sealift::core
