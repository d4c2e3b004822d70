#pragma once

#include <sealift/format/manifest.hpp>
#include <sealift/pipeline/budget.hpp>
#include <sealift/pipeline/chunk_reader.hpp>

namespace sealift::core {

/// An open message: its graph, and its buffers on demand. A stream cannot be read twice, so the
/// first demand reads all its buffers.
class Decoder : Pinned {
 public:
  struct Request {
    u32 buffer;
    std::byte* to;
    Device* device = nullptr;  ///< Where `to` is, unless that is host memory.
  };

  SEALIFT_COLD Decoder(Source& source, const DecodeOptions& options)
      : source_(source),
        budget_(options.max_bytes),
        verify_(options.verify),
        chunks_(source, options) {
    read_manifest();
    plan_buffers();
    if (!source.is_stream()) read_index();
  }
  [[gnu::noinline]] ~Decoder() = default;

  const Graph& graph() const { return chunks_.graph; }
  Budget& budget() { return budget_; }

  bool is_stream() const { return source_.is_stream(); }
  u64 size() const { return source_.size(); }
  const Preamble& preamble() const { return chunks_.preamble; }
  const Layout& layout() const { return chunks_.layout; }

  /// Reads chunks of layout(), for a reader that cannot hold a whole buffer. Not for a stream. It
  /// keeps nothing, so threads may call it at the same time.
  void read_chunks(Rows<ChunkReader::Job> jobs) { chunks_.read_indexed(jobs); }

  /// Whether load() would take the buffer over where it lies.
  bool can_adopt(u32 buffer) const { return adopt(buffer).data != nullptr; }

  /// Where a buffer that is stored as it is starts in the source's memory, or null.
  const std::byte* source_address(u32 buffer) const {
    if (graph().buffers[buffer].size == 0 || chunks_.is_coded()) return nullptr;
    return source_.peek(chunks_.layout.chunks[chunks_.layout.first_chunk[buffer]].offset, 1);
  }

  /// Reads a stream as far as its first tensor, so that the tensors can still go straight to a
  /// device.
  SEALIFT_COLD void read_stream_before_tensors() {
    auto end = static_cast<u32>(graph().buffers.size());
    for (const TensorEntry& tensor : graph().tensors) end = std::min(end, tensor.buffer);
    if (is_in_stream(end)) stream_buffers({}, end);
  }

  /// Reads and checks the rest of a stream: `requests` into the caller's memory, and every other
  /// buffer into memory of its own.
  SEALIFT_COLD void finish_stream(Rows<Request> requests = {}) {
    if (!is_stream() || std::exchange(stream_ended_, true)) return;
    stream_buffers(requests, static_cast<u32>(graph().buffers.size()));
    Layout& layout = chunks_.layout;
    Table<ChunkHeader> index;
    if (!read_trailer(layout.end_of(layout.chunks.size() - 1), index)) fail_index();
    for (u64 i = 0; i < index.size(); ++i) {
      const bool hash_is_known = layout.chunks[i].header_size != 0 || chunks_.is_verified(i);
      if (!hash_is_known) layout.index[i].hash = index[i].hash;
      if (layout.index[i] != index[i]) chunks_.fail_hash(i);
    }
  }

  /// Comes before filling memory for `buffer`: in a stream, its size is a claim until it arrives.
  void await(u32 buffer) {
    if (is_in_stream(buffer)) finish_stream();
  }

  /// Opens the message for a reader that builds no other language's objects: each of those is
  /// replaced by its content.
  SEALIFT_COLD void open_neutral() {
    const Graph& tables = graph();
    for (std::size_t i = 0; i < tables.tags.size(); ++i) {
      // Content is never an object itself, so one step is enough.
      const Node* object = tables.node_of(tables.value(i), Kind::object);
      const Value content = object ? tables.child(*object, 0) : Value{};
      if (content.tag == Tag::none || content.tag >= Tag::buffer) continue;
      const_cast<Tag&>(tables.tags[i]) = content.tag;  // The manifest is our own copy.
      const_cast<u64&>(tables.words[i]) = content.word;
    }
  }

  /// Gives each of `buffers` memory of its own, or adopts it, in one parallel pass.
  SEALIFT_COLD void load(Rows<u32> buffers) {
    for (const u32 buffer : buffers) await(buffer);
    const Table<Job> jobs = make_room(buffers);
    try {
      chunks_.read_indexed(jobs);
    } catch (...) {
      for (const u32 buffer : buffers) release(buffer);
      throw;
    }
  }

  const Block& block(u32 buffer) {
    if (!buffers_[buffer].block.data) load({&buffer, 1});
    return buffers_[buffer].block;
  }

  /// Forgets a loaded buffer, unless this is the only copy that can be had.
  SEALIFT_COLD void release(u32 buffer) {
    Buffer& state = buffers_[buffer];
    if (source_.is_stream() || !state.block.data) return;
    if (!state.adopted) budget_.refund(graph().buffers[buffer].size);
    state = {};
  }

  /// Reads buffers into the caller's memory, in one parallel pass.
  SEALIFT_COLD void read(Rows<Request> requests) {
    Table<Job> jobs;
    Table<Request> streamed;
    Table<Request> uploads;
    for (const Request& request : requests) {
      const std::byte* loaded = buffers_[request.buffer].block.data;
      if (!loaded)
        is_in_stream(request.buffer) ? streamed.push_back(request) : add_jobs(jobs, request);
      if (loaded && request.device) uploads.push_back(request);
      if (loaded && !request.device)
        std::memcpy(request.to, loaded, graph().buffers[request.buffer].size);
    }
    if (!streamed.empty()) finish_stream(streamed);
    if (!uploads.empty()) upload(uploads);
    chunks_.read_indexed(jobs);
  }

  /// Reads one buffer into the caller's memory. Small ones come from a window that holds their
  /// successors too, since they are numbered in the order in which they will be wanted.
  SEALIFT_OUTLINE void read(u32 buffer, std::byte* to) {
    const u64 size = graph().buffers[buffer].size;
    if (size == 0) return;                   // `to` may be null.
    if (size < large_buffer) await(buffer);  // A window would use up a stream's next buffers.
    if (buffers_[buffer].block.data || size >= large_buffer) {
      const Request request{buffer, to};
      return read({&request, 1});
    }
    if (buffer - window_first_ >= window_.size()) fill_window(buffer);
    std::memcpy(to, window_[buffer - window_first_].to, size);
  }

  /// Checks those of `buffers` that nothing has read yet.
  SEALIFT_COLD void verify(Rows<u32> buffers) {
    finish_stream();
    Table<Job> jobs;
    for (const u32 buffer : buffers) {
      if (verify_ && !buffers_[buffer].seen) add_jobs(jobs, {buffer, nullptr});
    }
    chunks_.read_indexed(jobs);
  }

  SEALIFT_COLD Table<u32> all_buffers() const {
    Table<u32> all;
    for (u32 i = 0; i < graph().buffers.size(); ++i) all.push_back(i);
    return all;
  }

 private:
  using Job = ChunkReader::Job;

  struct Buffer {
    Block block;
    bool adopted = false;
    bool seen = false;
    bool wanted = false;
  };

  bool is_in_stream(u32 buffer) const {
    return is_stream() && !stream_ended_ && buffer >= streamed_;
  }

  SEALIFT_COLD void stream_buffers(Rows<Request> requests, u32 end) {
    const u32 first = std::exchange(streamed_, end);
    Table<Request> places;
    for (u32 i = first; i < end; ++i) places.push_back({i, nullptr});
    for (const Request& request : requests) places[request.buffer - first] = request;
    Table<u32> kept;
    for (const Request& place : places) {
      if (!place.to) kept.push_back(place.buffer);
    }
    Table<Job> jobs = make_room(kept);
    jobs.truncate(0);
    for (Request& place : places) {
      if (!place.to) place.to = buffers_[place.buffer].block.data;
      add_jobs(jobs, place);
    }
    chunks_.read_next(jobs);
  }

  /// Of buffers that are in host memory already.
  SEALIFT_COLD void upload(Rows<Request> requests) const {
    Crew::run(requests.size(), 1, true, [&](Crew& crew) {
      Upload upload;
      for (std::size_t i = 0; crew.next(i);) {
        const auto& [buffer, to, device] = requests[i];
        for (u64 at = 0, size = 0; at < graph().buffers[buffer].size; at += size) {
          size = std::min<u64>(Stage::size, graph().buffers[buffer].size - at);
          std::byte* staged = upload.reserve(*device, size);
          std::memcpy(staged, buffers_[buffer].block.data + at, size);
          upload.send(to + at, staged, size);
        }
      }
      upload.finish();
    });
  }

  SEALIFT_COLD void read_manifest() {
    const u64 size = chunks_.preamble.manifest_size;
    if (size < sizeof(u64) || size > max_manifest_size) {
      fail(ErrorKind::damaged, {"the message declares an impossible manifest of ", size, " bytes"});
    }
    if ((chunks_.is_coded() ? chunk_count(size) * sizeof(ChunkHeader) : size) > source_.size()) {
      fail(ErrorKind::damaged,
           {"the message is cut short after ", source_.size(), " bytes, in the manifest"});
    }
    budget_.charge(size);
    manifest_ = allocate(size);
    chunks_.layout.add(no_index, size);
    Table<Job> jobs;
    for (u64 i = 0; i < chunk_count(size); ++i) {
      jobs.push_back({i, manifest_.data + i * chunk_size, false});
    }
    chunks_.read_next(jobs);
    chunks_.graph = parse_manifest({manifest_.data, size});
  }

  SEALIFT_COLD void plan_buffers() {
    Layout& layout = chunks_.layout;
    buffers_ = std::make_unique<Buffer[]>(graph().buffers.size());
    Budget staged = budget_;
    for (u32 i = 0; i < graph().buffers.size(); ++i) {
      const u64 size = graph().buffers[i].size;
      if (source_.is_stream()) staged.charge(size);
      // Every chunk takes room in the index, so a short input cannot claim many.
      if (layout.chunks.size() + chunk_count(size) > source_.size() / sizeof(ChunkHeader)) {
        locate_end(i);
      }
      layout.add(i, size);
    }
  }

  SEALIFT_COLD void read_index() {
    Layout& layout = chunks_.layout;
    const u64 body_end = source_.size() - layout.trailer_size();
    Table<ChunkHeader> index;
    if (source_.size() < layout.trailer_size() || !read_trailer(body_end, index))
      locate_end(no_index);
    for (u64 i = 0; i < index.size(); ++i) {
      // A sound index may be that of a later message.
      if (layout.chunks[i].buffer == no_index && layout.index[i] != index[i]) locate_end(no_index);
      layout.index[i] = index[i];
      if (!chunks_.has_valid_size(i)) fail_index();
      layout.place(i);
    }
    if (layout.end_of(index.size() - 1) != body_end) locate_end(no_index);
  }

  /// False if the index doesn't match its hash.
  SEALIFT_COLD bool read_trailer(u64 offset, Table<ChunkHeader>& index) const {
    const Layout& layout = chunks_.layout;
    const u64 count = layout.chunks.size();
    chunks_.read_exactly(count, offset, reinterpret_cast<std::byte*>(index.extend(count + 1)),
                         layout.trailer_size());
    index.truncate(count);
    return index.end()->hash == hash(index.data(), layout.index_size());
  }

  /// Explains why the index is not at the input's end, by following the chunks from the start.
  /// `next` is the buffer that the input was too short to even list, or no_index.
  [[noreturn]] SEALIFT_COLD void locate_end(u32 next) {
    const Layout& layout = chunks_.layout;
    u64 end = 0;
    for (u64 i = 0; i < layout.chunks.size(); ++i) {
      chunks_.read_header(i);
      end = layout.end_of(i);
      if (end > source_.size()) chunks_.fail_cut_short(i, source_.size());
    }
    if (next != no_index) {
      fail(ErrorKind::damaged, {"the message is cut short after ", source_.size(), " bytes, in ",
                                describe_buffer(graph(), next).c_str()});
    }
    end += layout.trailer_size();
    if (end > source_.size()) chunks_.fail_cut_short(layout.chunks.size(), source_.size());
    if (end < source_.size()) {
      fail(ErrorKind::damaged, {"the input has ", source_.size() - end,
                                " bytes after the message; read a series of messages as a stream"});
    }
    fail_index();
  }

  [[noreturn]] SEALIFT_COLD static void fail_index() {
    fail(ErrorKind::damaged, {"the message's index is damaged"});
  }

  SEALIFT_COLD void fill_window(u32 first) {
    Table<Request> window;
    window_.truncate(0);
    window_bytes_.truncate(0);
    std::byte* to = window_bytes_.extend(2 * large_buffer);
    for (u32 i = first; i < graph().buffers.size() && window.size() < 256; ++i) {
      if (graph().buffers[i].size > static_cast<u64>(window_bytes_.end() - to)) break;
      window.push_back({i, to});
      to += graph().buffers[i].size;
    }
    read(window);
    window_ = std::move(window);
    window_first_ = first;
  }

  /// Finds memory for the buffers that have none, and returns the jobs that fill it.
  SEALIFT_COLD Table<Job> make_room(Rows<u32> buffers) {
    Arena arena;
    Budget budget = budget_;
    Table<u32> fresh;
    for (const u32 buffer : buffers) buffers_[buffer].wanted = !buffers_[buffer].block.data;
    for (const u32 buffer : buffers) {
      if (!std::exchange(buffers_[buffer].wanted, false)) continue;
      fresh.push_back(buffer);
      if (adopt(buffer).data) continue;
      budget.charge(graph().buffers[buffer].size);
      arena.reserve(graph().buffers[buffer].size);
    }
    budget_ = budget;
    Table<Job> jobs;
    for (const u32 buffer : fresh) {
      Buffer& state = buffers_[buffer];
      state.block = adopt(buffer);
      state.adopted = state.block.data != nullptr;
      if (!state.adopted) state.block = arena.take(graph().buffers[buffer].size);
      add_jobs(jobs, {buffer, state.block.data});
    }
    return jobs;
  }

  SEALIFT_OUTLINE Block adopt(u32 buffer) const {
    const u64 size = graph().buffers[buffer].size;
    if (size < large_buffer || chunks_.is_coded()) return {};
    return source_.adopt(chunks_.layout.chunks[chunks_.layout.first_chunk[buffer]].offset, size);
  }

  SEALIFT_OUTLINE void add_jobs(Table<Job>& jobs, const Request& request) {
    const auto& [buffer, to, device] = request;
    buffers_[buffer].seen = true;
    const u64 first = chunks_.layout.first_chunk[buffer];
    for (u64 i = 0; i < chunk_count(graph().buffers[buffer].size); ++i) {
      jobs.push_back(
          {first + i, to ? to + i * chunk_size : nullptr, buffers_[buffer].adopted, device});
    }
  }

  Source& source_;
  Budget budget_;
  bool verify_;
  ChunkReader chunks_;
  Block manifest_;
  std::unique_ptr<Buffer[]> buffers_;
  u32 streamed_ = 0;  ///< How many buffers have left a stream.
  bool stream_ended_ = false;
  u32 window_first_ = 0;
  Table<Request> window_;
  Table<std::byte> window_bytes_;
};

}  // namespace sealift::core
