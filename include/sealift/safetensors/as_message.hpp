#pragma once

#include <sealift/format/layout.hpp>
#include <sealift/format/manifest.hpp>
#include <sealift/safetensors/header.hpp>
#include <unordered_set>

namespace sealift::core::safetensors {

/// Each entry of a file's metadata is a note whose key starts so.
inline constexpr std::string_view note_prefix = "safetensors.";

struct File {
  std::unique_ptr<Source> source;
  Header header;
};

/// Safetensors files as one message without checksums: a dict from names to tensors. Only its
/// manifest and index are in memory, so every reader of messages reads these just as fast.
class AsMessage final : public Source {
 public:
  /// There is at least one file, and only a lone one may be a stream. The names that start
  /// with `part` and a dot get a dict of their own, so that a reader can ask for that.
  AsMessage(std::vector<File> files, std::string_view part)
      : Source(stream), files_(std::move(files)) {
    Builder builder;
    describe(builder, part);
    lay_out(builder.graph());
    if (!files_[0].source->is_stream()) size_ = index_start_ + index_.size();
  }

  std::size_t read(u64 offset, MutableByteSpan out) override {
    const u64 end = std::min<u64>(offset + out.size(), index_start_ + index_.size());
    for (u64 at = offset; at < end;) {
      const MutableByteSpan rest = out.subspan(at - offset, end - at);
      if (at < start_.size()) {
        at += copy(start_.from(at), rest);
      } else {
        at +=
            at < index_start_ ? read_tensors(at, rest) : copy(index_.from(at - index_start_), rest);
      }
    }
    return end > offset ? end - offset : 0;
  }

  const std::byte* peek(u64 offset, u64 size) const override {
    const Place* place = holding(offset, size);
    return place ? place->file->peek(place->in_file(offset), size) : nullptr;
  }

  Block adopt(u64 offset, u64 size) const override {
    const Place* place = holding(offset, size);
    if (!place) return {};
    // The format does not promise that a tensor is aligned.
    const Block block = place->file->adopt(place->in_file(offset), size);
    const auto address = reinterpret_cast<std::uintptr_t>(block.data);
    return address % place->tensor->dtype->item_size == 0 ? block : Block{};
  }

 private:
  /// Where the bytes of a tensor that has some lie.
  struct Place {
    u64 start;  ///< In the message.
    u64 size;
    u64 file_offset;
    Source* file;
    const Entry* tensor;

    u64 in_file(u64 offset) const { return file_offset + std::min(offset - start, size); }
  };

  void describe(Builder& builder, std::string_view part) {
    builder.note("format", "safetensors");
    add_metadata(builder);
    const auto whole = builder.open();
    const std::string prefix = std::string(part) + '.';
    std::vector<bool> is_taken;  // By a name's index.
    Table<Value> in_part;
    for (const File& file : files_) {
      for (const Entry& tensor : file.header.tensors) {
        const u32 name = builder.intern(tensor.name);
        if (name >= is_taken.size()) is_taken.resize(2 * std::size_t{name} + 1);
        if (is_taken[name]) fail_header({"there are two tensors named '", tensor.name, "'"});
        is_taken[name] = true;
        if (!part.empty() && tensor.name.starts_with(prefix)) {
          in_part.push_back({Tag::string, builder.intern(tensor.name.substr(prefix.size()))});
          in_part.push_back(add(builder, file, tensor));
        } else {
          builder.push({Tag::string, name});
          builder.push(add(builder, file, tensor));
        }
      }
    }
    if (!in_part.empty()) {
      builder.push({Tag::string, builder.intern(part)});
      const auto dict = builder.open();
      for (const Value value : in_part) builder.push(value);
      builder.push(builder.close(dict, Kind::dict));
    }
    builder.set_root(builder.close(whole, Kind::dict));
  }

  /// Where shards disagree, the first wins.
  void add_metadata(Builder& builder) const {
    std::unordered_set<std::string_view> keys;
    for (const File& file : files_) {
      for (const auto& [key, value] : file.header.metadata) {
        if (keys.insert(key).second) builder.note(std::string(note_prefix) + key, value);
      }
    }
  }

  Value add(Builder& builder, const File& file, const Entry& tensor) {
    const u32 dtype = builder.intern(tensor.dtype->name);
    TensorEntry entry{0, no_index, dtype, 0, no_index, 0, tensor.dtype->item_size, 0};
    if (tensor.size() != 0) {
      entry.buffer = builder.add_buffer(tensor.size(), {}, dtype, builder.intern("cpu")).index();
      const u64 offset = file.header.end + static_cast<u64>(tensor.range[0]);
      places_.push_back({0, tensor.size(), offset, file.source.get(), &tensor});
    }
    const std::size_t rank = tensor.shape.size();
    std::vector<i64> strides(rank, 1);
    for (std::size_t i = rank; i-- > 1;)
      strides[i - 1] = strides[i] * std::max<i64>(tensor.shape[i], 1);
    return {Tag::tensor,
            builder.add_tensor(entry, {tensor.shape.data(), rank}, {strides.data(), rank})};
  }

  void lay_out(const Graph& graph) {
    const Manifest manifest(graph);
    Layout layout;
    layout.add(no_index, manifest.size());
    const Preamble preamble = make_preamble(manifest.size(), no_codec, false);
    start_.extend_filled(layout.end_of(layout.chunks.size() - 1), 0);
    std::memcpy(start_.data(), &preamble, sizeof preamble);
    for (std::size_t i = 0; i < layout.chunks.size(); ++i) {
      const Chunk& chunk = layout.chunks[i];
      const MutableByteSpan bytes(&start_[chunk.offset + chunk.header_size], chunk.size);
      manifest.fill(chunk.start, bytes);
      layout.index[i].hash = hash(bytes);
      std::memcpy(&start_[chunk.offset], &layout.index[i], chunk.header_size);
    }
    // A stream's sizes are mere claims, and each chunk takes memory here.
    u64 claimed = 0;
    for (u32 i = 0; i < places_.size(); ++i) {
      claimed += places_[i].size;
      if (places_[i].file->is_stream() && claimed > system::physical_memory()) {
        fail(ErrorKind::limit, {"the safetensors stream is larger than this machine's memory; "
                                "read it from a file"});
      }
      layout.add(i, places_[i].size);
      places_[i].start = layout.chunks[layout.first_chunk[i]].offset;
    }
    index_start_ = layout.size_bound() - layout.trailer_size();
    layout.write_trailer(index_.extend(layout.trailer_size()));
  }

  static u64 copy(Rows<std::byte> from, MutableByteSpan to) {
    const u64 size = std::min(from.size(), to.size());
    std::memcpy(to.data(), from.data(), size);
    return size;
  }

  /// The last place that starts at or before `offset`, which is past the manifest.
  const Place* place_at(u64 offset) const {
    return std::ranges::upper_bound(places_, offset, {}, &Place::start) - 1;
  }

  const Place* holding(u64 offset, u64 size) const {
    if (offset < start_.size() || offset >= index_start_) return nullptr;
    const Place* place = place_at(offset);
    return in_range(offset - place->start, size, place->size) ? place : nullptr;
  }

  /// Reads as far as one file goes, with one call, and then moves the tensors apart to where the
  /// message has them. Returns how much of `out` that fills.
  u64 read_tensors(u64 offset, MutableByteSpan out) const {
    const Place* const first = place_at(offset);
    const Place* last = first;
    u64 end = std::min<u64>(offset + out.size(), index_start_);
    for (; last + 1 != places_.end() && last[1].start < end; ++last) {
      if (last[1].file == first->file) continue;
      end = last[1].start;
      break;
    }
    const u64 from = first->in_file(offset);
    const u64 size = last->in_file(end) - from;
    if (const u64 got = first->file->read(from, out.first(size)); got != size) {
      while (last != first && last->file_offset > from + got) --last;
      fail_cut_short(from + got, {"tensor '", last->tensor->name, "'"});
    }
    u64 unfilled = end;
    for (const Place* place = last + 1; place-- != first;) {
      const u64 start = std::max(place->start, offset);
      const u64 length = place->in_file(unfilled) - place->in_file(start);
      std::byte* to = out.data() + (start - offset);
      if (place != first) std::memmove(to, out.data() + (place->file_offset - from), length);
      std::memset(to + length, 0, unfilled - start - length);
      unfilled = start;
    }
    return end - offset;
  }

  std::vector<File> files_;
  Table<Place> places_;
  Table<std::byte> start_;  ///< The preamble and the manifest.
  Table<std::byte> index_;
  u64 index_start_ = 0;
};

}  // namespace sealift::core::safetensors
