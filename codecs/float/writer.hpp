#pragma once

#include <sealift/codecs/float/levels.hpp>
#include <sealift/codecs/float/tree.hpp>

namespace sealift::core::planes {

/// How to code the chunks of one dtype.
struct Recipe {
  Shape shape;
  bool tries_zstd;  ///< On every plane, and not only where a sample shows repeats.
};

/// Encodes one chunk. A function that returns false has run out of room.
class Writer {
 public:
  Writer(Workspace& space, Recipe recipe, u8* out, size_t room)
      : space_(space), kernels_(space.kernels), recipe_(recipe), at_(out), end_(out + room) {}

  /// Returns the number of bytes written, or 0.
  [[gnu::cold]] size_t write_chunk(const u8* in, size_t size) {
    u8* const form = at_;
    const auto [width, rotation] = recipe_.shape;
    const size_t rest = size % width;
    const bool fits = size >= width && size <= max_chunk &&
                      put(static_cast<unsigned>(std::countr_zero(width)) | rotation << 2) &&
                      write_elements(in, size / width, *form) && put(in + size - rest, rest);
    return fits ? static_cast<size_t>(at_ - form) : 0;
  }

 private:
  /// A side plane holds a bitmap or levels, and may have none of its own.
  enum class Role : u8 { top, lower, side };

  /// A plane on its way through its tree.
  struct Walk {
    const Tree& tree;
    const u8* rare;  ///< The bytes of the raw leaf.
    Role role;
  };

  size_t room() const { return static_cast<size_t>(end_ - at_); }

  [[gnu::noinline]] bool put(const void* bytes, size_t size) {
    if (size > room()) return false;
    if (size != 0) std::memcpy(at_, bytes, size);
    at_ += size;
    return true;
  }

  bool put(unsigned byte) { return put(&byte, 1); }

  /// Counts the masks in `form`.
  [[gnu::cold]] bool write_elements(const u8* in, size_t size, u8& form) {
    const Shape shape = recipe_.shape;
    space_.prepare(size, shape.width);
    Scope scope(space_);
    // From here on only copies are read, so a tensor that changes cannot upset the counts.
    u8* planes[max_width];
    for (size_t p = 0; p < shape.width; ++p) planes[p] = scope.take(size);
    if (shape.width == 1) std::memcpy(planes[0], in, size);
    if (shape.width != 1) kernels_.split(in, size, shape, planes);
    // Pruning by multiplication leaves zeros of both signs.
    for (u64 sign = 0; sign < max_masks && shape.width != 1; ++sign) {
      const u64 zero = shape.rotate(sign << (8 * shape.width - 1));
      if (!is_common(zero, planes, shape.width, size)) continue;
      form += 1 << 5;
      if (!write_mask(zero, planes, size)) return false;
    }
    for (size_t p = shape.width; p-- > 0;) {
      if (!write_plane(planes[p], size, p != 0 && p + 1 == shape.width ? Role::top : Role::lower))
        return false;
    }
    return true;
  }

  /// Takes the elements that equal `value` out of the planes.
  [[gnu::cold]] bool write_mask(u64 value, u8* const* planes, size_t& size) {
    const size_t width = recipe_.shape.width;
    const size_t bytes = bitmap_size(size);
    Scope scope(space_);
    u8* const bitmap = static_cast<u8*>(std::memset(scope.take(bytes), 0, bytes));
    u8* const spare = scope.take(size);
    for (size_t p = 0; p < width; ++p) {
      kernels_.classify(planes[p], size, static_cast<u8>(value >> 8 * p), 0xFF, 0, spare);
      unite(bitmap, spare, bytes);
    }
    for (size_t p = 0; p < width; ++p)
      kernels_.partition(planes[p], size, bitmap, spare, planes[p]);
    size = kernels_.count_ones(bitmap, size);
    return put(&value, width) && write_plane(bitmap, bytes, Role::side);
  }

  [[gnu::noinline]] static void unite(u8* bitmap, const u8* other, size_t bytes) {
    for (size_t i = 0; i < bytes; i += portable::lanes) {
      const auto both = read<portable::Vector>(bitmap + i) | read<portable::Vector>(other + i);
      std::memcpy(bitmap + i, &both, sizeof both);
    }
  }

  /// Writes the smallest of a tree, a zstd frame and the raw bytes. Each is slower to read than the
  /// next, so it must be smaller by a margin.
  [[gnu::cold]] bool write_plane(const u8* plane, size_t size, Role role) {
    if (size == 0) return true;
    if (std::memcmp(plane, plane + 1, size - 1) == 0) return put(0) && put(*plane);
    u8* const start = at_;
    size_t best = size - size / 64;
    Histogram histogram(plane, size);
    const u64 collision_rate = histogram.collision_rate();
    // Below this rate, which is noise's and an eighth, a tree would not save its margin.
    if (collision_rate > 288 && size >= 32) {
      u8* const end = end_;
      if (best < room()) end_ = at_ + best;
      if (role != Role::top || !write_levelled(plane, size, histogram)) {
        at_ = start;
        if (!write_tree(plane, size, histogram, role)) at_ = start;
      }
      end_ = end;
      if (at_ != start) best = static_cast<size_t>(at_ - start);
    }
    if (best > 32 && (recipe_.tries_zstd || has_repeats(plane, size, collision_rate))) {
      Scope scope(space_);
      u8* const frame = scope.take(size);
      const size_t stored = space_.zstd.encode(bytes_at(plane, size), room_at(frame, size), {});
      if (stored != 0 && stored + 4 < best - best / 64) {
        at_ = start;
        return put(zstd_frame) && put(&stored, 3) && put(frame, stored);
      }
    }
    return at_ != start || (put(raw) && put(plane, size));
  }

  /// Also returns false if levels don't help.
  [[gnu::cold]] bool write_levelled(const u8* plane, size_t size, Histogram& histogram) {
    if (size < 64 * segment) return false;
    const Levels means(plane, size);
    if (!means.vary()) return false;
    Scope scope(space_);
    u8* const levels = scope.take(segment_count(size));
    u8* const rest = scope.take(size);
    means.fill(levels);
    kernels_.add_levels(plane, size, levels, -1, rest);
    Histogram narrower(rest, size);
    narrower.refine_to_compare();
    histogram.refine_to_compare();
    // The levels take about 2 bits each.
    return Tree(narrower, size).expected_size + segment_count(size) / 2 <
               Tree(histogram, size).expected_size &&
           put(levelled) && write_plane(levels, segment_count(size), Role::side) &&
           write_tree(rest, size, narrower, Role::lower);
  }

  [[gnu::cold]] bool write_tree(const u8* plane, size_t size, Histogram& histogram, Role role) {
    histogram.refine();
    const Tree tree(histogram, size);
    if (tree.expected_size >= room()) return false;
    Scope scope(space_);
    u8* const ranks = scope.take(size);
    u8* const rare = scope.take(size);
    kernels_.translate(plane, size, tree.rank_of, ranks);
    size_t rare_count = 0;
    for (size_t i = 0; tree.has_raw_leaf; ++i) {
      const auto* found = static_cast<const u8*>(std::memchr(ranks + i, 0, size - i));
      if (!found) break;
      i = static_cast<size_t>(found - ranks);
      rare[rare_count++] = plane[i];
    }
    return write_node({tree, rare, role}, 0, ranks, size);
  }

  /// Overwrites `ranks`. Huffman's tree over max_chunk bytes is within max_depth.
  [[gnu::cold]] bool write_node(const Walk& walk, size_t index, u8* ranks, size_t size) {
    if (size == 0) return true;
    const auto [tag, rank, ones_at] = walk.tree.nodes[index];
    if (tag == raw) return put(raw) && put(walk.rare, size);
    const size_t bytes = bitmap_size(size);
    Scope scope(space_);
    u8* const bitmap = scope.take(bytes);
    if (tag < raw) {
      if (!put(tag) || !put(walk.tree.byte_of + rank, size_t{1} << tag)) return false;
      for (unsigned bit = 0; bit < tag; ++bit) {
        kernels_.classify(ranks, size, rank, static_cast<u8>(1U << bit), 0, bitmap);
        if (!put(bitmap, bytes)) return false;
      }
      return true;
    }
    kernels_.classify(ranks, size, 0, 0xFF, rank - 1, bitmap);
    const size_t one_count = kernels_.count_ones(bitmap, size);
    const size_t zero_count = size - one_count;
    const size_t fewer = zero_count < one_count ? zero_count : one_count;
    u8* const zeros = zero_count < one_count ? scope.take(fewer) : ranks;
    u8* const ones = zero_count < one_count ? ranks : scope.take(fewer);
    if (fewer != 0) {
      // A lopsided fork wastes most of its bits, unless they are coded in turn.
      const bool coded = walk.role != Role::side && bytes >= 64 && 4 * fewer < size;
      if (!put(coded ? coded_fork : plain_fork)) return false;
      if (!(coded ? write_plane(bitmap, bytes, Role::side) : put(bitmap, bytes))) return false;
      kernels_.partition(ranks, size, bitmap, zeros, ones);
    }
    return write_node(walk, index + 1, zeros, zero_count) &&
           write_node(walk, ones_at, ones, one_count);
  }

  Workspace& space_;
  const Kernels& kernels_;
  Recipe recipe_;
  u8* at_;
  u8* end_;
};

}  // namespace sealift::core::planes
