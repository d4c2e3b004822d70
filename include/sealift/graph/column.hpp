// A packed node stores many like rows in one buffer. Its prototype is an ordinary value whose
// numbers are columns: a kind of number and its offset in the row.
#pragma once

#include <cstring>
#include <sealift/error.hpp>
#include <sealift/graph/graph.hpp>

namespace sealift::core {

enum class Number : u8 {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float32,
  float64,
};

inline const char* number_name(Number number) {
  static constexpr const char* names[] = {"bool",   "int8",    "int16",  "int32",
                                          "int64",  "uint8",   "uint16", "uint32",
                                          "uint64", "float32", "float64"};
  return names[static_cast<u8>(number)];
}

struct Column {
  Number number;
  u64 offset;

  static Column of(Value value) {
    return {static_cast<Number>(value.word & 0xFF), value.word >> 8};
  }
  Value value() const { return {Tag::column, offset << 8 | static_cast<u8>(number)}; }

  u32 size() const {
    static constexpr u8 sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8};
    return sizes[static_cast<u8>(number)];
  }

  /// This column's number in `row`, as a value.
  SEALIFT_OUTLINE Value read(ByteSpan row) const {
    if (number > Number::float64 || offset + size() > row.size()) {
      fail(ErrorKind::damaged, {"the manifest is malformed: a column lies outside its row"});
    }
    u64 bits = 0;
    std::memcpy(&bits, &row[offset], size());
    if (number == Number::boolean) return {Tag::boolean, bits != 0 ? 1U : 0U};
    if (number == Number::float32) return {Tag::float32, bits};
    if (number == Number::float64) return {Tag::float64, bits};
    if (number >= Number::uint8)
      return {bits >> 63 != 0 ? Tag::unsigned_integer : Tag::integer, bits};
    const u32 unused = 64 - 8 * size();
    return {Tag::integer, static_cast<u64>(static_cast<i64>(bits << unused) >> unused)};
  }
};

/// Visits the columns of a prototype that this program built.
SEALIFT_COLD void for_each_column(const Graph& graph, Value prototype,
                                  FunctionRef<void(Column)> visit) {
  if (prototype.tag == Tag::column) return visit(Column::of(prototype));
  const Node& node = graph.nodes[prototype.word];
  for (u32 i = 0; i < node.count; ++i) for_each_column(graph, graph.child(node, i), visit);
}

}  // namespace sealift::core
