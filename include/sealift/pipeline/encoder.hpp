#pragma once

#include <sealift/format/layout.hpp>
#include <sealift/format/manifest.hpp>
#include <sealift/io/sink.hpp>
#include <sealift/message.hpp>
#include <sealift/pipeline/codec_set.hpp>
#include <sealift/pipeline/crew.hpp>

namespace sealift::core {

struct EncodeOptions {
  std::string_view codec = no_codec;
  const CodecSet* codecs = nullptr;
  bool checksum = true;
  unsigned threads = 0;
  BuiltInCodecs built_in_codecs = &make_built_in_codec<true>;

  std::unique_ptr<Codec> new_codec() const { return open_codec(codecs, built_in_codecs, codec); }
};

/// Turns a finished graph into one message. Threads gather, code and hash runs of chunks; the bytes
/// are the same however the work is shared.
class Encoder : Pinned {
 public:
  SEALIFT_COLD Encoder(const Builder& builder, const EncodeOptions& options)
      : builder_(builder),
        graph_(builder.graph()),
        options_(options),
        coded_(options.new_codec() != nullptr),
        manifest_(graph_),
        layout_(coded_),
        preamble_(make_preamble(manifest_.size(), options.codec, options.checksum)) {
    layout_.add(no_index, preamble_.manifest_size);
    for (u32 i = 0; i < graph_.buffers.size(); ++i) layout_.add(i, graph_.buffers[i].size);
    threads_ = thread_count(size_bound(), coded_, options.threads);
  }

  /// The message's size, or with a codec the most that it can be.
  u64 size_bound() const { return layout_.size_bound(); }

  /// Writes in one pass with bounded scratch memory, and returns the message's size.
  SEALIFT_COLD u64 write(Sink& sink) {
    if (size_bound() >= system::huge_page) sink.expect(size_bound());
    plan(Borrow::any);
    Crew::run(tasks_.size(), threads_, uses_devices_, [&](Crew& crew) {
      const Block scratch = allocate(largest_task_);
      take_tasks(crew, [&](std::size_t i, Coder& coder) {
        render(tasks_[i], scratch.data, coder);
        crew.in_order(i, [&] {
          emit(tasks_[i], scratch.data, [&](ByteSpan bytes, const Payload* borrowed) {
            borrowed ? sink.lend(bytes) : sink.write(bytes);
          });
        });
      });
    });
    Table<std::byte> trailer;
    layout_.write_trailer(trailer.extend(layout_.trailer_size()));
    sink.lend({trailer.data(), trailer.size()});
    sink.flush();
    u64 size = sizeof preamble_ + trailer.size();
    for (std::size_t i = 0; i < layout_.chunks.size(); ++i) size += layout_.extent(i);
    return size;
  }

  /// Writes to size_bound() bytes at `out`, and returns how many it used.
  SEALIFT_COLD u64 write(std::byte* out) {
    if (coded_) {
      MemorySink sink(out);
      return write(sink);
    }
    plan(Borrow::nothing);
    render_all(out);
    return size_bound();
  }

  SEALIFT_COLD Message frames() {
    Message message;
    if (coded_) {
      const Block block = allocate(size_bound());
      message.add_frame({block.data, write(block.data)}, block.owner);
      return message;
    }
    plan(Borrow::owned);
    const Block block = allocate(rendered_size_ + layout_.trailer_size());
    render_all(block.data);
    const Task all{0, layout_.chunks.size(), 0};
    emit(
        all, block.data,
        [&](ByteSpan bytes, const Payload* borrowed) {
          message.add_frame(bytes, borrowed ? builder_.owner(borrowed->owner) : block.owner);
        },
        layout_.trailer_size());
    return message;
  }

 private:
  /// Which large buffers go out from where they lie. All else is rendered into our own memory.
  enum class Borrow : u8 { nothing, owned, any };

  struct Task {
    std::size_t first;
    std::size_t last;
    u64 rendered_offset;
    Device* device = nullptr;
  };

  struct Coder {
    std::unique_ptr<Codec> codec;
    Table<std::byte> gathered;
    const std::byte* staged = nullptr;  ///< The next chunk that came from a device.

    explicit Coder(const Encoder& encoder) : codec(encoder.options_.new_codec()) {}
  };

  bool is_borrowed(const Chunk& chunk) const {
    if (chunk.header_size != 0 || borrow_ == Borrow::nothing) return false;
    const Payload& payload = builder_.payload(chunk.buffer);
    return graph_.buffers[chunk.buffer].size >= large_buffer && !payload.gather &&
           !payload.device && (borrow_ == Borrow::any || payload.owner != no_index);
  }

  const Payload& payload_of(const Chunk& chunk) const {
    return chunk.buffer == no_index ? manifest_payload_ : builder_.payload(chunk.buffer);
  }

  /// The device that the chunk is copied from as it is, or null.
  Device* staged_from(const Chunk& chunk) const {
    return payload_of(chunk).gather ? nullptr : payload_of(chunk).device;
  }

  /// What a task takes from a device fits one stage.
  SEALIFT_OUTLINE void plan(Borrow borrow) {
    borrow_ = borrow;
    const u64 wanted = threads_ == 1 ? 4 << 20 : size_bound() / threads_ / 4;
    const u64 most = (u64{16} << 20) / (threads_ < 4 ? 4 : threads_);
    const u64 task_size = wanted < most ? wanted : most;
    rendered_size_ = sizeof preamble_;
    for (Task task{}; task.first < layout_.chunks.size();) {
      u64 staged = 0;
      for (u64 size = 0; size <= task_size && task.last < layout_.chunks.size(); ++task.last) {
        const Chunk& chunk = layout_.chunks[task.last];
        uses_devices_ |= payload_of(chunk).device != nullptr;
        if (Device* device = staged_from(chunk)) {
          staged += round_up(chunk.size, alignment);
          if (staged > Stage::size || (task.device && task.device != device)) break;
          task.device = device;
        }
        size += layout_.extent(task.last);
        rendered_size_ += is_borrowed(chunk) ? chunk.padding : layout_.extent(task.last);
      }
      tasks_.push_back(task);
      const u64 rendered = rendered_size_ - task.rendered_offset;
      if (rendered > largest_task_) largest_task_ = rendered;
      task = {task.last, task.last, rendered_size_};
    }
  }

  /// Does one thread's share. A device copies the thread's next task while it works on this one.
  SEALIFT_COLD void take_tasks(Crew& crew, FunctionRef<void(std::size_t, Coder&)> work) const {
    Coder coder(*this);
    std::size_t ahead = 0;
    bool has_more = crew.next(ahead);
    std::unique_ptr<Stage> arriving = has_more ? download(tasks_[ahead]) : nullptr;
    while (has_more) {
      const std::size_t i = ahead;
      const std::unique_ptr<Stage> stage = std::move(arriving);
      if (stage) {
        has_more = crew.next(ahead);
        if (has_more) arriving = download(tasks_[ahead]);
        stage->wait();
        coder.staged = stage->memory();
      }
      work(i, coder);
      if (!stage && (has_more = crew.next(ahead))) arriving = download(tasks_[ahead]);
    }
  }

  /// Queues the copies of all the task's chunks, however many tensors they belong to.
  SEALIFT_COLD std::unique_ptr<Stage> download(const Task& task) const {
    if (!task.device) return nullptr;
    std::unique_ptr<Stage> stage = task.device->stage();
    std::byte* to = stage->memory();
    for (std::size_t i = task.first; i < task.last; ++i) {
      const Chunk& first = layout_.chunks[i];
      if (!staged_from(first)) continue;
      u64 size = first.size;
      while (i + 1 < task.last && layout_.chunks[i + 1].buffer == first.buffer)
        size += layout_.chunks[++i].size;
      stage->copy(to, payload_of(first).data + first.start, size);
      to += round_up(size, alignment);
    }
    return stage;
  }

  SEALIFT_COLD void render_all(std::byte* out) {
    Crew::run(tasks_.size(), threads_, uses_devices_, [&](Crew& crew) {
      take_tasks(crew, [&](std::size_t i, Coder& coder) {
        render(tasks_[i], out + tasks_[i].rendered_offset, coder);
      });
    });
    layout_.write_trailer(out + rendered_size_);
  }

  /// Writes what the task doesn't borrow to `out`, and enters its chunks in the index.
  SEALIFT_OUTLINE void render(const Task& task, std::byte* out, Coder& coder) {
    if (task.first == 0) {
      std::memcpy(out, &preamble_, sizeof preamble_);
      out += sizeof preamble_;
    }
    for (std::size_t i = task.first; i < task.last; ++i) {
      const Chunk& chunk = layout_.chunks[i];
      const bool borrowed = is_borrowed(chunk);
      const ByteSpan stored =
          borrowed ? contents(chunk, nullptr, coder) : store(chunk, out + chunk.header_size, coder);
      const bool hashed = options_.checksum || chunk.buffer == no_index;
      layout_.index[i] = {hashed ? hash(stored) : 0, stored.size()};
      std::memcpy(out, &layout_.index[i], chunk.header_size);
      if (!borrowed) out += chunk.header_size + stored.size();
      std::memset(out, 0, chunk.padding);
      out += chunk.padding;
    }
  }

  /// The chunk's bytes where they lie, or gathered into `spare`. Called once for each, in order.
  ByteSpan contents(const Chunk& chunk, std::byte* spare, Coder& coder) const {
    const Payload& payload = payload_of(chunk);
    if (staged_from(chunk)) {
      return {std::exchange(coder.staged, coder.staged + round_up(chunk.size, alignment)),
              chunk.size};
    }
    if (!payload.gather) return {payload.data + chunk.start, chunk.size};
    payload.gather->fill(chunk.start, {spare, chunk.size});
    return {spare, chunk.size};
  }

  /// Writes the chunk to `out`, coded if that makes it smaller.
  SEALIFT_OUTLINE ByteSpan store(const Chunk& chunk, std::byte* out, Coder& coder) const {
    coder.gathered.truncate(0);
    const ByteSpan plain = contents(chunk, coded_ ? coder.gathered.extend(chunk.size) : out, coder);
    if (coded_) {
      const u32 dtype = chunk.buffer == no_index ? 0 : graph_.buffers[chunk.buffer].dtype;
      const std::size_t size = coder.codec->encode(plain, {out, chunk.size}, graph_.string(dtype));
      if (size != 0 && size < chunk.size) return {out, size};
    }
    if (plain.data() != out) std::memcpy(out, plain.data(), chunk.size);
    return {out, chunk.size};
  }

  /// Passes on a rendered task, and `extra` rendered bytes after it, in as few pieces as it can.
  SEALIFT_COLD void emit(const Task& task, const std::byte* rendered,
                         FunctionRef<void(ByteSpan, const Payload* borrowed)> take,
                         u64 extra = 0) const {
    u64 pending = task.first == 0 ? sizeof preamble_ : 0;
    for (std::size_t i = task.first; i < task.last; ++i) {
      const Chunk& first = layout_.chunks[i];
      if (!is_borrowed(first)) {
        pending += layout_.extent(i);
        continue;
      }
      if (pending != 0) take({rendered, pending}, nullptr);
      rendered += pending;
      while (i + 1 < task.last && layout_.chunks[i + 1].buffer == first.buffer) ++i;
      const Chunk& last = layout_.chunks[i];
      const Payload& payload = builder_.payload(first.buffer);
      take({payload.data + first.start, last.start + last.size - first.start}, &payload);
      pending = last.padding;
    }
    if (pending + extra != 0) take({rendered, pending + extra}, nullptr);
  }

  const Builder& builder_;
  Graph graph_;
  EncodeOptions options_;
  bool coded_;
  Manifest manifest_;
  Payload manifest_payload_{nullptr, &manifest_};
  Layout layout_;
  Preamble preamble_;
  unsigned threads_ = 1;
  bool uses_devices_ = false;
  Borrow borrow_ = Borrow::nothing;
  Table<Task> tasks_;
  u64 rendered_size_ = 0;
  u64 largest_task_ = 0;
};

}  // namespace sealift::core
