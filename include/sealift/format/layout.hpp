#pragma once

#include <sealift/base/memory.hpp>
#include <sealift/base/table.hpp>
#include <sealift/format/preamble.hpp>
#include <sealift/graph/graph.hpp>

namespace sealift::core {

/// Small enough to be hashed while a core's cache still holds it.
inline constexpr u32 chunk_size = u32{512} << 10;

constexpr u64 chunk_count(u64 size) {
  return size / chunk_size + (size % chunk_size != 0 ? 1 : 0);
}

/// Stands for every chunk in the index, and before the chunk where its size isn't known in advance.
struct ChunkHeader {
  u64 hash;
  u64 stored_size;

  bool operator==(const ChunkHeader&) const = default;
};

struct Chunk {
  u64 start;   ///< In its buffer.
  u64 offset;  ///< In the message: of its header if it has one, else of its bytes.
  u32 buffer;  ///< no_index for the manifest.
  u32 size;
  u32 header_size;
  u32 padding;
};

/// The chunks of a message and where they lie: the manifest's, then each buffer's.
class Layout {
 public:
  Table<Chunk> chunks;
  Table<ChunkHeader> index;  ///< Starts out as if no chunk shrank.
  Table<u64> first_chunk;    ///< For each buffer.

  explicit Layout(bool coded = false) : coded_(coded) {}

  /// Adds the manifest, with no_index, or the next buffer.
  SEALIFT_OUTLINE void add(u32 buffer, u64 size) {
    if (buffer != no_index) first_chunk.push_back(chunks.size());
    const u32 header_size = coded_ || buffer == no_index ? sizeof(ChunkHeader) : 0;
    for (u64 start = 0; start < size; start += chunk_size) {
      const bool is_last = size - start <= chunk_size;
      Chunk chunk{start,       end_, buffer, is_last ? static_cast<u32>(size - start) : chunk_size,
                  header_size, 0};
      end_ += header_size + chunk.size;
      if (is_last && !coded_) chunk.padding = static_cast<u32>(-end_ % alignment);
      end_ += chunk.padding;
      chunks.push_back(chunk);
      index.push_back({0, chunk.size});
    }
  }

  /// The bytes that chunk `i` takes in the message.
  u64 extent(std::size_t i) const {
    return chunks[i].header_size + index[i].stored_size + chunks[i].padding;
  }
  u64 end_of(std::size_t i) const { return chunks[i].offset + extent(i); }

  /// Sets the offset of chunk `i` from the one before, once that one's stored size is known.
  void place(std::size_t i) { chunks[i].offset = i == 0 ? sizeof(Preamble) : end_of(i - 1); }

  u64 index_size() const { return index.size() * sizeof(ChunkHeader); }
  /// The index and its hash.
  u64 trailer_size() const { return index_size() + sizeof(u64); }
  SEALIFT_COLD void write_trailer(std::byte* out) const {
    const u64 index_hash = hash(index.data(), index_size());
    std::memcpy(out, index.data(), index_size());
    std::memcpy(out + index_size(), &index_hash, sizeof index_hash);
  }
  /// The message's size if no chunk shrinks.
  u64 size_bound() const { return end_ + trailer_size(); }

 private:
  bool coded_;
  u64 end_ = sizeof(Preamble);
};

}  // namespace sealift::core
