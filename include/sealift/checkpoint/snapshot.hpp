#pragma once

#include <sealift/io/atomic_file.hpp>
#include <sealift/pipeline/decoder.hpp>
#include <sealift/pipeline/encoder.hpp>

namespace sealift::core {

inline void write_durably(const Builder& builder, const EncodeOptions& options,
                          const std::string& path) {
  Encoder encoder(builder, options);
  AtomicFile file(path.c_str());
  encoder.write(file);
  file.commit();
}

/// A copy of a value that refers to nothing of its owner's, so that any thread can write it.
/// Taking one only copies: hashes and codecs wait for write().
class Snapshot {
 public:
  void take(const Builder& builder, unsigned threads) {
    Encoder encoder(builder, {no_codec, nullptr, false, threads});
    // The memory is used again, since fresh pages cost more than the copy. Room to grow is free
    // until it is touched.
    if (encoder.size_bound() > capacity_) {
      release();
      const u64 capacity = encoder.size_bound() + encoder.size_bound() / 8;
      memory_ = allocate(capacity);
      capacity_ = capacity;
    }
    size_ = encoder.write(memory_.data);
  }

  void write(const EncodeOptions& options, const std::string& path) const {
    FrameSource source;
    source.add({memory_.data, size_});
    const Decoder decoder(source, {nullptr, false, 1, 0});
    Table<Payload> payloads;
    for (const u32 buffer : decoder.all_buffers())
      payloads.push_back({decoder.source_address(buffer)});
    write_durably(Builder(decoder.graph(), payloads), options, path);
  }

  void release() { *this = {}; }

 private:
  Block memory_;
  u64 capacity_ = 0;
  u64 size_ = 0;
};

}  // namespace sealift::core
