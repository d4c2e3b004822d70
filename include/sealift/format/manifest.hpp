// Reads and writes manifest.fbs. Code from flatc insists on the FlatBuffers version that made it,
// so this uses the library directly, and a test holds it to the schema.
#pragma once

#include <flatbuffers/flatbuffers.h>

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

inline flatbuffers::voffset_t manifest_slot(unsigned id) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(id));
}

/// A graph as FlatBuffers bytes.
class Manifest : Pinned {
 public:
  SEALIFT_COLD explicit Manifest(const Graph& graph) : builder_(size_bound(graph)) {
    ManifestField fields[manifest_field_count];
    list_fields(graph, fields);
    flatbuffers::uoffset_t vectors[manifest_field_count]{};
    for (unsigned id = manifest_field_count; id-- > 0;) {
      const std::size_t size = fields[id].count * fields[id].row_size;
      if (size == 0) continue;
      // A vector of bytes, aligned for any row and given the rows' count, is a vector of rows.
      builder_.ForceVectorAlignment(size, 1, sizeof(u64));
      u8* rows = nullptr;
      vectors[id] = builder_.CreateUninitializedVector(size, &rows).o;
      std::memcpy(rows, fields[id].rows, size);
      flatbuffers::WriteScalar(rows - sizeof(u32), static_cast<u32>(fields[id].count));
    }
    const auto table = builder_.StartTable();
    for (unsigned id = 0; id < manifest_field_count; ++id) {
      builder_.AddOffset(manifest_slot(id), flatbuffers::Offset<void>(vectors[id]));
    }
    builder_.Finish(flatbuffers::Offset<void>(builder_.EndTable(table)));
  }

  ByteSpan bytes() const {
    return {reinterpret_cast<const std::byte*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  SEALIFT_COLD static std::size_t size_bound(const Graph& graph) {
    std::size_t size = 0;
    for_each_table(graph, [&](unsigned /*id*/, auto rows) { size += rows.size_bytes(); });
    if (size > max_manifest_size) fail_manifest_size();
    return size + 512;
  }

  flatbuffers::FlatBufferBuilder builder_;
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
