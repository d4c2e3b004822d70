#pragma once

#include <cstdlib>
#include <cstring>
#include <new>
#include <sealift/io/system.hpp>
#include <type_traits>
#include <utility>

namespace sealift::core {

SEALIFT_COLD void grow_table(void*& data, std::size_t& capacity, std::size_t needed,
                             std::size_t row_size) {
  const std::size_t rows = needed + capacity + 16;
  void* grown = std::realloc(data, rows * row_size);
  if (!grown) throw std::bad_alloc();
  system::huge_pages_hint(grown, rows * row_size);
  data = grown;
  capacity = rows;
}

/// A vector of trivial rows. Unlike std::vector it grows in place, leaves new rows uninitialized,
/// and adds almost nothing to compile time for each row type.
template <class Row>
class Table {
  static_assert(std::is_trivially_copyable_v<Row>);

 public:
  Table() = default;
  Table(Table&& other) noexcept { *this = std::move(other); }
  Table& operator=(Table&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Table() { std::free(data_); }

  Row* data() { return static_cast<Row*>(data_); }
  const Row* data() const { return static_cast<const Row*>(data_); }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Row* begin() { return data(); }
  Row* end() { return data() + size_; }
  const Row* begin() const { return data(); }
  const Row* end() const { return data() + size_; }
  Row& operator[](std::size_t i) { return data()[i]; }
  const Row& operator[](std::size_t i) const { return data()[i]; }
  Row& back() { return data()[size_ - 1]; }
  Rows<Row> from(std::size_t first) const { return {data() + first, size_ - first}; }
  operator Rows<Row>() const { return {data(), size_}; }

  /// Adds `count` uninitialized rows and returns the first.
  Row* extend(std::size_t count) {
    if (capacity_ - size_ < count) grow_table(data_, capacity_, size_ + count, sizeof(Row));
    size_ += count;
    return end() - count;
  }
  /// Adds `count` rows whose every byte is `byte`.
  void extend_filled(std::size_t count, int byte) {
    if (count != 0) std::memset(static_cast<void*>(extend(count)), byte, count * sizeof(Row));
  }
  void push_back(Row row) { *extend(1) = row; }
  void append(Rows<Row> rows) {
    if (!rows.empty()) std::memcpy(extend(rows.size()), rows.data(), rows.size_bytes());
  }
  void truncate(std::size_t size) { size_ = size; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

/// An open-addressing map from nonzero 64-bit keys, such as addresses or hashes, to indices.
class IndexMap {
 public:
  /// The index stored under `key`, or no_index in a new slot for the caller to fill. The reference
  /// lasts until the next call.
  u32& operator[](u64 key) {
    if (2 * used_ >= slots_.size()) grow();
    Slot& slot = probe(key);
    if (slot.key == 0) {
      slot = {key, no_index};
      ++used_;
    }
    return slot.index;
  }

 private:
  struct Slot {
    u64 key;
    u32 index;
  };

  Slot& probe(u64 key) {
    const std::size_t mask = slots_.size() - 1;
    std::size_t i = (key * 0x9E3779B97F4A7C15) >> 32;
    while (slots_[i & mask].key != key && slots_[i & mask].key != 0) ++i;
    return slots_[i & mask];
  }

  SEALIFT_OUTLINE void grow() {
    const Table<Slot> old = std::move(slots_);
    slots_.extend_filled(old.empty() ? 32 : 4 * old.size(), 0);
    for (const Slot& slot : old) {
      if (slot.key != 0) probe(slot.key) = slot;
    }
  }

  Table<Slot> slots_;
  std::size_t used_ = 0;
};

}  // namespace sealift::core
