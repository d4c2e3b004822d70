#pragma once

#include <sealift/device/device.hpp>
#include <sealift/format/layout.hpp>
#include <sealift/graph/names.hpp>
#include <sealift/io/source.hpp>
#include <sealift/pipeline/codec_set.hpp>
#include <sealift/pipeline/crew.hpp>

namespace sealift::core {

struct DecodeOptions {
  const CodecSet* codecs = nullptr;
  bool verify = true;
  unsigned threads = 0;
  u64 max_bytes = 0;
};

/// Brings chunks from a source to their places on many threads: reads, checks and decodes.
class ChunkReader : Pinned {
 public:
  struct Job {
    u64 chunk;
    std::byte* to;             ///< Null to check the chunk and keep nothing.
    bool adopted;              ///< The chunk already lies at `to`.
    Device* device = nullptr;  ///< Where `to` is, unless that is host memory.
  };

  Preamble preamble{};
  Layout layout;
  Graph graph;  ///< Once the manifest is read, errors name tensors through it.

  SEALIFT_COLD ChunkReader(Source& source, const DecodeOptions& options)
      : source_(source), options_(options) {
    const std::size_t size =
        source.read(0, {reinterpret_cast<std::byte*>(&preamble), sizeof preamble});
    if (size == 0 && source.is_stream()) fail(ErrorKind::end_of_stream, {"the stream has ended"});
    check_preamble(preamble, size);
    coded_ = new_codec() != nullptr;
    layout = Layout(coded_);
  }

  bool is_coded() const { return coded_; }

  /// Reads chunks whose places and hashes the index has given.
  void read_indexed(Rows<Job> jobs) {
    if (source_.is_stream() && !jobs.empty()) {
      fail(ErrorKind::unsupported, {"a buffer is wanted twice, but a stream is read once"});
    }
    read(jobs, false);
  }

  /// Reads the next chunks of the message in order, and enters what it finds in `layout.index`.
  void read_next(Rows<Job> jobs) { read(jobs, true); }

  /// Whether the hash of chunk `i` is worth computing.
  bool is_verified(u64 i) const {
    return layout.chunks[i].buffer == no_index || (options_.verify && preamble.has_hashes());
  }

  /// Places chunk `i` after the one before, and reads its header if it has one.
  SEALIFT_COLD void read_header(u64 i) {
    layout.place(i);
    const Chunk& chunk = layout.chunks[i];
    read_exactly(i, chunk.offset, reinterpret_cast<std::byte*>(&layout.index[i]),
                 chunk.header_size);
    if (!has_valid_size(i)) fail_damaged(i, "its size is impossible");
  }

  bool has_valid_size(u64 i) const {
    const u64 stored = layout.index[i].stored_size;
    return stored == layout.chunks[i].size ||
           (coded_ && stored != 0 && stored < layout.chunks[i].size);
  }

  [[noreturn]] SEALIFT_COLD void fail_damaged(u64 i, const char* why) const {
    fail(ErrorKind::damaged, {describe(i).c_str(), " is damaged: ", why});
  }

  [[noreturn]] SEALIFT_COLD void fail_hash(u64 i) const {
    fail_damaged(i, "its checksum does not match, so its bytes changed after they were serialized");
  }

  /// `size` is what the input had. Chunks from `i` on are missing.
  [[noreturn]] SEALIFT_COLD void fail_cut_short(u64 i, u64 size) const {
    while (i < layout.chunks.size() && layout.end_of(i) <= size) ++i;
    fail(ErrorKind::damaged,
         {"the message is cut short after ", size, " bytes, in ", describe(i).c_str()});
  }

  SEALIFT_OUTLINE void read_exactly(u64 i, u64 offset, std::byte* to, u64 size) const {
    const std::size_t got = source_.read(offset, {to, size});
    if (got != size) fail_cut_short(i, offset + got);
  }

 private:
  using Jobs = Rows<Job>;

  struct Scratch {
    std::unique_ptr<Codec> codec;
    Table<std::byte> stored;
    Upload upload;
    Table<Job> staged;
  };

  std::unique_ptr<Codec> new_codec() const {
    return open_codec(options_.codecs, &make_built_in_codec<false>, preamble.codec_name());
  }

  SEALIFT_COLD std::string describe(u64 i) const {
    if (i >= layout.chunks.size()) return text({"its index"});
    const u32 buffer = layout.chunks[i].buffer;
    return buffer == no_index ? text({"the manifest"}) : describe_buffer(graph, buffer);
  }

  /// Whether the chunk skips the scratch space.
  bool is_direct(const Job& job) const {
    const Chunk& chunk = layout.chunks[job.chunk];
    return job.adopted || (job.to && chunk.header_size == 0 && chunk.size >= large_buffer);
  }

  /// How many of `jobs` one read can serve: one direct chunk, or neighbours that fit the scratch.
  std::size_t run_length(Jobs jobs) const {
    std::size_t count = 1;
    u64 size = layout.chunks[jobs[0].chunk].size;
    while (count < jobs.size() && !is_direct(jobs[0]) && !is_direct(jobs[count]) &&
           jobs[count].chunk == jobs[0].chunk + count && jobs[count].device == jobs[0].device &&
           (size += layout.chunks[jobs[count].chunk].size + alignment) <= chunk_size) {
      ++count;
    }
    return count;
  }

  SEALIFT_COLD void read(Jobs jobs, bool in_order) {
    u64 total = 0;
    bool uses_devices = false;
    for (const Job& job : jobs) {
      uses_devices |= job.device != nullptr;
      if (!job.adopted || is_verified(job.chunk)) total += layout.chunks[job.chunk].size;
    }
    const unsigned threads = thread_count(total, coded_, options_.threads);
    // Tasks span huge pages, so that threads seldom wait on each other's page faults.
    const u64 task_size = in_order ? 0 : std::min<u64>(4 * system::huge_page, total / threads / 2);
    Table<Jobs> tasks;
    while (!jobs.empty()) {
      std::size_t count = run_length(jobs);
      for (u64 size = 0; size < task_size && count < jobs.size(); ++count) {
        size += layout.chunks[jobs[count].chunk].size;
      }
      tasks.push_back(jobs.first(count));
      jobs = jobs.from(count);
    }
    Crew::run(tasks.size(), threads, uses_devices, [&](Crew& crew) {
      Scratch scratch{new_codec(), {}, {}, {}};
      for (std::size_t i = 0; crew.next(i);) {
        for (Jobs left = tasks[i]; !left.empty();) {
          const Jobs wanted = left.first(run_length(left));
          left = left.from(wanted.size());
          const Jobs run = wanted[0].device ? stage(wanted, scratch) : wanted;
          const u32 size = layout.chunks[run[0].chunk].size;
          if (run[0].to && !run[0].adopted && !wanted[0].device && size >= large_buffer)
            system::populate_hint(run[0].to, size);
          const std::byte* stored = nullptr;
          const auto bring = [&] { stored = fetch(run, in_order, scratch); };
          if (!in_order) bring();
          if (in_order && !crew.in_order(i, bring)) return;
          finish(run, stored, in_order, scratch);
          for (std::size_t j = 0; wanted[0].device && j < run.size(); ++j) {
            scratch.upload.send(wanted[j].to, run[j].to, layout.chunks[run[j].chunk].size);
          }
        }
      }
      scratch.upload.finish();
    });
  }

  /// The same jobs, with places in a stage for those on their device.
  SEALIFT_COLD Jobs stage(Jobs run, Scratch& scratch) const {
    u64 size = 0;
    for (const Job& job : run) size += round_up(layout.chunks[job.chunk].size, alignment);
    std::byte* to = scratch.upload.reserve(*run[0].device, size);
    scratch.staged.truncate(0);
    for (const Job& job : run) {
      scratch.staged.push_back({job.chunk, to, false});
      to += round_up(layout.chunks[job.chunk].size, alignment);
    }
    return scratch.staged;
  }

  /// Returns the run as it lies in the message, or of a direct chunk just its padding.
  SEALIFT_OUTLINE const std::byte* fetch(Jobs run, bool in_order, Scratch& scratch) {
    const u64 first = run.front().chunk;
    const Chunk& chunk = layout.chunks[first];
    scratch.stored.truncate(0);
    if (in_order && chunk.header_size != 0) {
      for (const Job& job : run) {
        read_header(job.chunk);
        const u64 size = layout.extent(job.chunk) - sizeof(ChunkHeader);
        std::byte* to = scratch.stored.extend(sizeof(ChunkHeader) + size);
        std::memcpy(to, &layout.index[job.chunk], sizeof(ChunkHeader));
        read_exactly(job.chunk, layout.end_of(job.chunk) - size, to + sizeof(ChunkHeader), size);
      }
      return scratch.stored.data();
    }
    u64 offset = chunk.offset;
    if (is_direct(run.front())) {
      if (!run.front().adopted) read_exactly(first, offset, run.front().to, chunk.size);
      offset += chunk.size;
    }
    const u64 size = layout.end_of(run.back().chunk) - offset;
    if (const std::byte* in_memory = source_.peek(offset, size)) return in_memory;
    read_exactly(first, offset, scratch.stored.extend(size), size);
    return scratch.stored.data();
  }

  SEALIFT_OUTLINE void finish(Jobs run, const std::byte* at, bool in_order, Scratch& scratch) {
    for (const Job& job : run) {
      const Chunk& chunk = layout.chunks[job.chunk];
      ChunkHeader& header = layout.index[job.chunk];
      if (chunk.header_size != 0 && std::memcmp(at, &header, sizeof header) != 0) {
        fail_damaged(job.chunk, "its header differs from the index");
      }
      ByteSpan stored(job.to, chunk.size);
      if (!is_direct(job)) {
        stored = {at + chunk.header_size, header.stored_size};
        at += chunk.header_size + header.stored_size;
      }
      // The copy is what gets hashed: a borrowed frame may change while we read it.
      const bool is_plain = header.stored_size == chunk.size;
      if (is_plain && job.to && stored.data() != job.to) {
        stored = {static_cast<std::byte*>(std::memcpy(job.to, stored.data(), chunk.size)),
                  chunk.size};
      }
      if (is_verified(job.chunk)) {
        const u64 found = hash(stored);
        if (in_order && chunk.header_size == 0) header.hash = found;  // The index is yet to come.
        if (found != header.hash) fail_hash(job.chunk);
      }
      for (u32 i = 0; i < chunk.padding; ++i) {
        if (*at++ != std::byte{0}) fail_damaged(job.chunk, "the padding after it is not zero");
      }
      if (!is_plain) decode(job, stored, scratch);
    }
  }

  SEALIFT_COLD void decode(const Job& job, ByteSpan stored, Scratch& scratch) const {
    // A chunk that is only checked is decoded too: restore() must know that it will decode.
    const u32 size = layout.chunks[job.chunk].size;
    Table<std::byte> discarded;
    try {
      scratch.codec->decode(stored, {job.to ? job.to : discarded.extend(size), size});
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      fail_damaged(job.chunk, error.what());
    }
  }

  Source& source_;
  DecodeOptions options_;
  bool coded_ = false;
};

}  // namespace sealift::core
