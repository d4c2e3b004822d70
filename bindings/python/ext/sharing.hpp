#pragma once

#include <algorithm>
#include <sealift/base/table.hpp>

#include "python.hpp"

namespace sealift::python {

/// Parts that refer to earlier ones let a small, flat message make a value of any depth or size.
/// Python hashes and frees some of those by recursion that nothing checks, so this measures them.
class Sharing {
 public:
  struct Extent {
    u32 depth = 0;
    u32 size = 0;  ///< Of the tree that hashing it would walk.
  };

  Sharing(const Graph& graph, bool is_enforced)
      : graph_(graph), is_enforced_(is_enforced), work_left_((1 << 24) + 64 * graph.tags.size()) {
    extents_.extend_filled(graph.nodes.size() + graph.tensors.size(), 0);
  }

  /// Starts on a node or tensor, and returns what leave() needs.
  Extent enter() { return std::exchange(present_, {}); }

  void leave(Value value, Extent outer) {
    const Node* node = value.tag == Tag::node ? &graph_.nodes[value.word] : nullptr;
    // Python frees dicts without recursion, and a long chain of objects passes through theirs.
    const bool ends_chain = node && node->kind == Kind::dict;
    const bool is_hashed = node && (node->kind == Kind::tuple || node->kind == Kind::object);
    if (is_enforced_ && present_.depth == 2 * max_nesting) refuse("nest too deeply");
    extent_of(value) = {ends_chain ? 0 : present_.depth + 1,
                        is_hashed ? saturated(u64{present_.size} + node->count) : 0};
    present_ = outer;
    include(value);
  }

  /// Counts a part that has been built in the one that is being built.
  void include(Value value) {
    const Extent part = extent_of(value);
    present_ = {std::max(present_.depth, part.depth), saturated(u64{present_.size} + part.size)};
  }

  void before_hashing(Value key) {
    if (key.tag != Tag::node || !is_enforced_) return;
    if (extent_of(key).size > work_left_) refuse("make keys that are too large");
    work_left_ -= extent_of(key).size;
  }

 private:
  static u32 saturated(u64 size) { return static_cast<u32>(std::min<u64>(size, no_index)); }

  Extent& extent_of(Value value) {
    return extents_[value.word + (value.tag == Tag::node ? 0 : graph_.nodes.size())];
  }

  [[noreturn]] static void refuse(const char* problem) {
    fail(ErrorKind::limit,
         {"the message's shared parts ", problem, " to load without trusted=True"});
  }

  const Graph& graph_;
  bool is_enforced_;
  u64 work_left_;
  Table<Extent> extents_;
  Extent present_;
};

}  // namespace sealift::python
