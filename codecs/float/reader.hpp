#pragma once

#include <sealift/codecs/float/workspace.hpp>
#include <stdexcept>

namespace sealift::core::planes {

/// Decodes one chunk, from any bytes. Every size comes from the output's or from counting a bitmap,
/// and none from the input.
class Reader {
 public:
  Reader(Workspace& space, const u8* in, size_t size)
      : space_(space), kernels_(space.kernels), at_(in), end_(in + size) {}

  [[gnu::cold]] void read_chunk(u8* out, size_t size) {
    const unsigned form = *take(1);
    const Shape shape{1U << (form & 3), form >> 2 & 7};
    const unsigned masks = form >> 5;
    if ((shape.width == 1 && shape.rotation != 0) || masks > max_masks)
      refuse("its planes have an unknown layout");
    read_elements(shape, masks, out, size / shape.width);
    if (const size_t rest = size % shape.width) std::memcpy(out + size - rest, take(rest), rest);
    if (at_ != end_) refuse("it has bytes after its last plane");
  }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse(const char* why) {
    throw std::runtime_error(why);
  }

  [[gnu::noinline]] const u8* take(size_t size) {
    if (size > static_cast<size_t>(end_ - at_)) refuse("its planes are cut short");
    at_ += size;
    return at_ - size;
  }

  /// For kernels, which must not overrun the input's end.
  [[gnu::cold]] const u8* take_bitmaps(size_t size, Scope& scope) {
    const u8* bytes = take(size);
    if (end_ - at_ >= 8) return bytes;
    return static_cast<u8*>(std::memcpy(scope.take(size), bytes, size));
  }

  [[gnu::cold]] void read_elements(Shape shape, unsigned masks, u8* out, size_t size) {
    space_.prepare(size, shape.width);
    Scope scope(space_);
    const u8* values[max_masks];
    u8* bitmaps[max_masks];
    size_t sizes[max_masks + 1] = {size};
    for (unsigned m = 0; m < masks; ++m) {
      values[m] = take(shape.width);
      bitmaps[m] = scope.take(bitmap_size(sizes[m]));
      read_plane(bitmaps[m], bitmap_size(sizes[m]), 0, true);
      sizes[m + 1] = kernels_.count_ones(bitmaps[m], sizes[m]);
    }
    const u8* planes[max_width];
    for (size_t p = shape.width; p-- > 0;) {
      if (masks == 0 && size != 0 && at_ != end_ && *at_ == raw) {
        planes[p] = take(1 + size) + 1;
        continue;
      }
      u8* const end = scope.take(size) + size;
      read_plane(end - sizes[masks], sizes[masks], 0, false);
      for (unsigned m = masks; m-- > 0;) {
        Scope inner(space_);
        const size_t gaps = sizes[m] - sizes[m + 1];
        const auto* fill = static_cast<u8*>(std::memset(inner.take(gaps), values[m][p], gaps));
        kernels_.merge(fill, end - sizes[m + 1], sizes[m], bitmaps[m], end - sizes[m]);
      }
      planes[p] = end - size;
    }
    if (shape.width == 1 && size != 0) std::memcpy(out, planes[0], size);
    if (shape.width != 1) kernels_.join(planes, size, shape, out);
  }

  /// `out` is in the workspace. A side plane, of a bitmap or levels, has none of its own, which
  /// bounds the work.
  [[gnu::cold]] void read_plane(u8* out, size_t size, unsigned depth, bool is_side) {
    if (size == 0) return;
    const unsigned tag = *take(1);
    if (tag == 0) {
      std::memset(out, *take(1), size);
    } else if (tag < raw) {
      Scope scope(space_);
      u8 table[256] = {};
      std::memcpy(table, take(size_t{1} << tag), size_t{1} << tag);
      kernels_.unpack(take_bitmaps(tag * bitmap_size(size), scope), size, tag, table, out);
    } else if (tag == raw) {
      std::memcpy(out, take(size), size);
    } else if (tag == plain_fork || (tag == coded_fork && !is_side)) {
      read_fork(out, size, depth, is_side, tag == coded_fork);
    } else if (tag == zstd_frame) {
      u32 stored = 0;
      std::memcpy(&stored, take(3), 3);
      space_.zstd.decode(bytes_at(take(stored), stored), room_at(out, size));
    } else if (tag == levelled && depth == 0 && !is_side) {
      Scope scope(space_);
      u8* const levels = scope.take(segment_count(size));
      read_plane(levels, segment_count(size), 0, true);
      read_plane(out, size, 1, false);
      kernels_.add_levels(out, size, levels, 1, out);
    } else {
      refuse("a plane has an unknown form");
    }
  }

  [[gnu::cold]] void read_fork(u8* out, size_t size, unsigned depth, bool is_side, bool coded) {
    if (depth == max_depth) refuse("a plane forks too often");
    Scope scope(space_);
    u8* const decoded = coded ? scope.take(bitmap_size(size)) : nullptr;
    if (coded) read_plane(decoded, bitmap_size(size), 0, true);
    const u8* bitmap = coded ? decoded : take_bitmaps(bitmap_size(size), scope);
    const size_t one_count = kernels_.count_ones(bitmap, size);
    const size_t zero_count = size - one_count;
    // The larger side waits at the end of `out`, so a whole tree needs one plane of scratch.
    u8* const zeros = zero_count > one_count ? out + one_count : scope.take(zero_count);
    u8* const ones = zero_count > one_count ? scope.take(one_count) : out + zero_count;
    read_plane(zeros, zero_count, depth + 1, is_side);
    read_plane(ones, one_count, depth + 1, is_side);
    kernels_.merge(zeros, ones, size, bitmap, out);
  }

  Workspace& space_;
  const Kernels& kernels_;
  const u8* at_;
  const u8* end_;
};

}  // namespace sealift::core::planes
