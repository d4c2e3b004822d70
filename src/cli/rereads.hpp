#pragma once

#include <sealift/pipeline/decoder.hpp>
#include <unordered_map>

#include "print.hpp"

namespace sealift::cli {

/// Keeps in memory the buffers that are read over and over. Each column of a matrix, or each of its
/// shuffled rows, would otherwise cost as much as all the chunks that it touches.
class Rereads : Pinned {
 public:
  /// Notes that a chunk of `buffer` is wanted. Returns the whole buffer if it is kept. For any
  /// thread.
  ByteSpan want(Decoder& decoder, u32 buffer) {
    const system::Monitor::Lock lock(monitor_);
    const u64 size = decoder.graph().buffers[buffer].size;
    if (const auto found = kept_.find(buffer); found != kept_.end())
      return {found->second.data, size};
    reads_.resize(decoder.graph().buffers.size());
    const u64 chunks = (size - 1) / chunk_size + 1;
    if (++reads_[buffer] <= most_passes * chunks || size > room_) return {};
    const Block block = allocate(size);
    Table<ChunkReader::Job> jobs;
    for (u64 i = 0; i < chunks; ++i)
      jobs.push_back(
          {decoder.layout().first_chunk[buffer] + i, block.data + i * chunk_size, false});
    decoder.read_chunks(jobs);
    room_ -= size;
    kept_.emplace(buffer, block);
    return {block.data, size};
  }

 private:
  static constexpr u64 most_passes = 16;

  system::Monitor monitor_;
  std::vector<u64> reads_;
  std::unordered_map<u32, Block> kept_;
  u64 room_ = u64{1} << 30;
};

}  // namespace sealift::cli
