// Reads and writes manifest.fbs. Code from flatc insists on the FlatBuffers version that made it,
// so this uses the library directly, and a test holds it to the schema.
#pragma once

#include <flatbuffers/buffer.h>
#include <flatbuffers/table.h>

#include <sealift/graph/builder.hpp>
#include <sealift/graph/validate.hpp>

namespace sealift::core {

/// One of the graph's tables, whatever its row type.
struct ManifestField {
  const void* rows;
  std::size_t count;
  std::size_t row_size;
  std::size_t row_alignment;
};

inline constexpr unsigned manifest_field_count = 11;

/// Calls `visit` on the graph's tables in the schema's order.
template <class AnyGraph, class Visit>
void for_each_table(AnyGraph& graph, Visit visit) {
  [&](auto&... tables) {
    unsigned id = 0;
    (visit(id++, tables), ...);
  }(graph.tags, graph.words, graph.nodes, graph.types, graph.fields, graph.tensors, graph.dims,
    graph.buffers, graph.string_bounds, graph.characters, graph.notes);
}

SEALIFT_COLD void list_fields(const Graph& graph, ManifestField* fields) {
  for_each_table(graph, [&]<class Row>(unsigned id, Rows<Row> rows) {
    fields[id] = {rows.data(), rows.size(), sizeof(Row), alignof(Row)};
  });
}

constexpr u16 manifest_slot(unsigned id) {
  return static_cast<u16>(4 + 2 * id);
}

/// A graph as FlatBuffers bytes: a fixed root table, then the graph's tables as vectors. Laying
/// that out here saves FlatBufferBuilder's copy of every table, and its compile time.
class Manifest final : public Gather {
 public:
  SEALIFT_COLD explicit Manifest(const Graph& graph) {
    list_fields(graph, fields_);
    for (unsigned id = 0; id < manifest_field_count; ++id) {
      const std::size_t slot = offsetof(Root, vectors) + id * sizeof(u32);
      starts_[id] = size_ + sizeof(u64);  // After padding and the count.
      size_ = round_up(starts_[id] + fields_[id].count * fields_[id].row_size, sizeof(u64));
      root_.vtable[2 + id] = static_cast<u16>(slot - offsetof(Root, to_vtable));
      root_.vectors[id] = static_cast<u32>(starts_[id] - sizeof(u32) - slot);
    }
    if (size_ > max_manifest_size) fail_manifest_size();
  }

  u64 size() const { return size_; }

  [[gnu::cold]] void fill(u64 offset, MutableByteSpan out) const override {
    copy_overlap(&root_, 0, sizeof root_, offset, out);
    for (unsigned id = 0; id < manifest_field_count; ++id) {
      const u64 size = fields_[id].count * fields_[id].row_size;
      const u32 zeros_and_count[] = {0, 0, static_cast<u32>(fields_[id].count)};
      copy_overlap(zeros_and_count + 1, starts_[id] - sizeof(u64), sizeof(u64), offset, out);
      copy_overlap(fields_[id].rows, starts_[id], size, offset, out);
      copy_overlap(zeros_and_count, starts_[id] + size, -size % sizeof(u64), offset, out);
    }
  }

 private:
  struct Root {
    u32 to_table = 32;
    u16 vtable[14] = {manifest_slot(manifest_field_count), 4 + 4 * manifest_field_count};
    u32 to_vtable = 28;
    u32 vectors[manifest_field_count] = {};
  };

  /// Copies as much of the `size` bytes that belong at `start` as falls in the window at `offset`.
  SEALIFT_COLD static void copy_overlap(const void* bytes, u64 start, u64 size, u64 offset,
                                        MutableByteSpan out) {
    const u64 first = start > offset ? start : offset;
    const u64 last = start + size < offset + out.size() ? start + size : offset + out.size();
    if (first >= last) return;
    std::memcpy(&out[first - offset], static_cast<const char*>(bytes) + (first - start),
                last - first);
  }

  Root root_;
  ManifestField fields_[manifest_field_count];
  u64 starts_[manifest_field_count];
  u64 size_ = sizeof(Root);
};

/// A validated view of `bytes`, which must be aligned to 8.
SEALIFT_COLD Graph parse_manifest(ByteSpan bytes) {
  const auto require = [](bool holds) {
    if (!holds) fail(ErrorKind::damaged, {"the manifest is malformed: it is not a FlatBuffer"});
  };
  const auto* start = reinterpret_cast<const u8*>(bytes.data());
  flatbuffers::Verifier verifier(start, bytes.size());
  require(verifier.VerifyOffset(0) != 0);
  const auto* table = flatbuffers::GetRoot<flatbuffers::Table>(start);
  require(table->VerifyTableStart(verifier));
  Graph graph;
  ManifestField fields[manifest_field_count];
  list_fields(graph, fields);
  for (unsigned id = 0; id < manifest_field_count; ++id) {
    require(table->VerifyOffset(verifier, manifest_slot(id)));
    const auto* vector = table->GetPointer<const flatbuffers::Vector<u8>*>(manifest_slot(id));
    if (!vector) continue;
    ManifestField& field = fields[id];
    require(verifier.VerifyVector(vector));
    field.rows = vector->data();
    field.count = vector->size();
    const auto offset = static_cast<u64>(vector->data() - start);
    require(in_range(offset, field.count * field.row_size, bytes.size()) &&
            (field.count == 0 || offset % field.row_alignment == 0));
  }
  for_each_table(graph, [&]<class Row>(unsigned id, Rows<Row>& rows) {
    rows = {static_cast<const Row*>(fields[id].rows), fields[id].count};
  });
  validate(graph);
  return graph;
}

}  // namespace sealift::core
