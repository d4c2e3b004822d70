#pragma once

#include "input.hpp"

namespace sealift::cli {

/// One thread's access to any bytes of an input's buffers, in the memory of one chunk.
class Window {
 public:
  explicit Window(Input& input) : input_(input), layout_(input.layout()) {
    bytes_.extend(chunk_size);
  }

  /// The bytes from `offset` to the end of their chunk, or further. Valid until the next call.
  ByteSpan at(u32 buffer, u64 offset) {
    const u64 chunk = chunk_at(buffer, offset);
    if (!holds(chunk)) {
      if (const ByteSpan all = input_.kept(buffer); !all.empty()) return all.subspan(offset);
      load(chunk);
    }
    return ByteSpan(held_[chunk - first_].to, layout_.chunks[chunk].size)
        .subspan(offset % chunk_size);
  }

  void copy(u32 buffer, u64 offset, MutableByteSpan out) {
    Table<ChunkReader::Job> direct;
    for (u64 done = 0, size = 0; done < out.size(); done += size) {
      const u64 chunk = chunk_at(buffer, offset + done);
      const u64 whole = layout_.chunks[chunk].size;
      size = std::min<u64>(whole - (offset + done) % chunk_size, out.size() - done);
      if (size == whole && size >= large_buffer && !holds(chunk)) {
        direct.push_back({chunk, &out[done], false});
      } else {
        std::memcpy(&out[done], at(buffer, offset + done).data(), size);
      }
    }
    if (!direct.empty()) input_.read(direct);
  }

 private:
  u64 chunk_at(u32 buffer, u64 offset) const {
    return layout_.first_chunk[buffer] + offset / chunk_size;
  }

  bool holds(u64 chunk) const { return chunk - first_ < held_.size(); }

  /// Reads further ahead for as long as small buffers are wanted in their order.
  void load(u64 chunk) {
    const std::size_t most = chunk == first_ + held_.size() ? 4 * held_.size() + 1 : 1;
    first_ = chunk;
    held_.truncate(0);
    for (u64 used = 0; chunk < layout_.chunks.size() && held_.size() < most; ++chunk) {
      const u64 size = round_up(layout_.chunks[chunk].size, alignment);
      if (used + size > chunk_size) break;
      held_.push_back({chunk, &bytes_[used], false});
      used += size;
    }
    input_.read(held_);
  }

  Input& input_;
  const Layout& layout_;
  Table<std::byte> bytes_;
  Table<ChunkReader::Job> held_;
  u64 first_ = 0;
};

}  // namespace sealift::cli
