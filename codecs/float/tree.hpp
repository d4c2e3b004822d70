#pragma once

#include <sealift/codecs/float/survey.hpp>
#include <sealift/codecs/float/workspace.hpp>

namespace sealift::core::planes {

/// Huffman's tree over at most 256 weights. Its leaves come first, lightest first, and its root
/// last.
struct Huffman {
  size_t leaves = 0;
  u64 keys[256];  ///< A leaf's weight above its 16-bit label.
  u64 weights[511];
  u16 children[511][2];

  void add(u64 weight, size_t label) { keys[leaves++] = weight << 16 | label; }
  size_t label(size_t leaf) const { return keys[leaf] & 0xFFFF; }
  size_t root() const { return 2 * leaves - 2; }

  [[gnu::noinline]] void build() {
    // Shell's sort, because std::sort takes longer to compile than this whole file.
    for (size_t gap = 40; gap != 0; gap /= 3) {
      for (size_t i = gap; i < leaves; ++i) {
        const u64 key = keys[i];
        size_t at = i;
        for (; at >= gap && keys[at - gap] > key; at -= gap) keys[at] = keys[at - gap];
        keys[at] = key;
      }
    }
    for (size_t i = 0; i < leaves; ++i) weights[i] = keys[i] >> 16;
    size_t leaf = 0;
    size_t inner = leaves;
    for (size_t node = leaves; node <= root(); ++node) {
      for (u16& child : children[node]) {
        const bool is_leaf = leaf < leaves && (inner == node || weights[leaf] <= weights[inner]);
        child = static_cast<u16>(is_leaf ? leaf++ : inner++);
      }
      weights[node] = weights[children[node][0]] + weights[children[node][1]];
    }
  }
};

/// A Huffman code in which bytes with codes of one length share leaves, 2^k to each. A leaf's index
/// is much cheaper to code than k more forks.
///
/// Bytes are ranked in the order of the leaves, so that a fork is one comparison. Those that are
/// too rare for the tree, or that the sample missed, have rank 0 and a raw leaf.
class Tree {
 public:
  struct Node {
    u8 tag;
    u8 rank;      ///< A leaf's first, or the first of a fork's ones.
    u16 ones_at;  ///< A fork's zeros are the next node.
  };

  Node nodes[511];
  u8 rank_of[256] = {};
  u8 byte_of[256];
  bool has_raw_leaf = false;
  size_t expected_size = 0;

  [[gnu::cold]] Tree(const Histogram& histogram, size_t size) {
    u64 rare = 0;
    for (size_t byte = 0; byte < 256; ++byte) {
      // A place in the tree costs about as much as 4 raw bytes.
      const u64 count = histogram.counts[byte];
      if (count * size >= 4 * histogram.total) bytes_.add(count, byte);
      if (count * size < 4 * histogram.total) rare += count;
    }
    has_raw_leaf = bytes_.leaves < 256 && (rare != 0 || !histogram.is_exact());
    if (has_raw_leaf) bytes_.add(rare, others);
    bytes_.build();
    group_bytes();
    groups_.build();
    u64 bits = 8 * rare;
    for (size_t node = 0; node <= groups_.root(); ++node) {
      const bool is_leaf = node < groups_.leaves;
      const u16* children = groups_.children[node];
      holds_raw_[node] = is_leaf ? groups_.label(node) >> 8 == raw
                                 : holds_raw_[children[0]] || holds_raw_[children[1]];
      bits += groups_.weights[node] * (is_leaf ? (groups_.label(node) >> 8) % raw : 1);
    }
    place(groups_.root());
    expected_size = bits * size / histogram.total / 8 + bytes_.leaves + node_count_;
  }

 private:
  static constexpr size_t others = 256;

  /// A group's label is its tag above the place of its first byte in `grouped_`.
  [[gnu::cold]] void group_bytes() {
    u8 lengths[511];
    lengths[bytes_.root()] = 0;
    for (size_t node = bytes_.root(); node >= bytes_.leaves; --node) {
      for (const u16 child : bytes_.children[node]) lengths[child] = lengths[node] + 1;
    }
    // Leaves of one length are neighbours, since they are sorted by weight.
    size_t count = 0;
    for (size_t leaf = 0; leaf < bytes_.leaves; ++leaf) {
      if (bytes_.label(leaf) == others) {
        groups_.add(bytes_.weights[leaf], size_t{raw} << 8);
      } else {
        lengths[count] = lengths[leaf];
        grouped_[count++] = static_cast<u8>(leaf);
      }
    }
    // The heaviest get the largest groups.
    for (size_t end = count, first = 0; end != 0; end = first) {
      size_t bits = 0;
      while (bits < 7 && size_t{2} << bits <= end &&
             lengths[end - (2U << bits)] == lengths[end - 1])
        ++bits;
      first = end - (size_t{1} << bits);
      u64 weight = 0;
      for (size_t i = first; i < end; ++i) weight += bytes_.weights[grouped_[i]];
      groups_.add(weight, bits << 8 | first);
    }
  }

  [[gnu::cold]] void place(size_t from) {
    Node& node = nodes[node_count_++];
    if (from >= groups_.leaves) {
      const u16* children = groups_.children[from];
      const bool swapped = holds_raw_[children[1]];
      place(children[swapped]);
      node = {plain_fork, static_cast<u8>(rank_count_), static_cast<u16>(node_count_)};
      return place(children[!swapped]);
    }
    const size_t label = groups_.label(from);
    node = {static_cast<u8>(label >> 8), static_cast<u8>(rank_count_), 0};
    if (node.tag == raw) ++rank_count_;
    for (size_t i = 0; node.tag != raw && i < size_t{1} << node.tag; ++i) {
      const auto byte = static_cast<u8>(bytes_.label(grouped_[(label & 0xFF) + i]));
      byte_of[rank_count_] = byte;
      rank_of[byte] = static_cast<u8>(rank_count_++);
    }
  }

  Huffman bytes_;
  Huffman groups_;
  u8 grouped_[256];  ///< Leaves of `bytes_`.
  bool holds_raw_[511];
  size_t node_count_ = 0;
  size_t rank_count_ = 0;
};

}  // namespace sealift::core::planes
