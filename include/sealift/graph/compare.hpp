#pragma once

#include <sealift/graph/graph.hpp>

namespace sealift::core {

/// Whether two small values have the same structure, field names and scalars. Tensors, buffers and
/// what is nested deeper than `depth` count as different.
SEALIFT_COLD bool same_value(const Graph& left, Value a, const Graph& right, Value b,
                             u32 depth = 16) {
  if (a.tag != b.tag || a.tag == Tag::tensor || a.tag == Tag::buffer || depth == 0) return false;
  if (a.tag == Tag::string || a.tag == Tag::bytes) {
    return left.string(a.index()) == right.string(b.index());
  }
  if (a.tag != Tag::node) return a.word == b.word;
  const Node& x = left.nodes[a.word];
  const Node& y = right.nodes[b.word];
  bool same = x.kind == y.kind && x.count == y.count && left.has_fields(x) == right.has_fields(y) &&
              left.types[x.type].version == right.types[y.type].version &&
              left.type_name(x) == right.type_name(y);
  for (u32 i = 0; same && i < x.count; ++i) {
    same = (!left.has_fields(x) ||
            left.string(left.field_name(x, i)) == right.string(right.field_name(y, i))) &&
           same_value(left, left.child(x, i), right, right.child(y, i), depth - 1);
  }
  return same;
}

}  // namespace sealift::core
