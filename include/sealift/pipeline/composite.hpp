#pragma once

#include <sealift/graph/graph.hpp>
#include <sealift/pipeline/budget.hpp>

namespace sealift::core {

/// Charges for the parts that assembling a composite tensor copies. Parts that are expanded or
/// shared can be far larger than the message.
SEALIFT_COLD void charge_parts(const Graph& graph, const TensorEntry& whole, Budget& budget) {
  if (whole.extras == no_index) return;
  const auto charge = [&](Value part) {
    if (part.tag != Tag::tensor) return;
    const TensorEntry& tensor = graph.tensors[part.word];
    u64 count = 1;
    for (const i64 size : graph.shape(tensor)) count *= static_cast<u64>(size);
    if ((tensor.flags & TensorEntry::meta) == 0) budget.charge(count, tensor.item_size);
  };
  const Node& parts = graph.nodes[whole.extras];
  for (const char* name :
       {"indices", "compressed_indices", "plain_indices", "scales", "zero_points"})
    charge(graph.field(parts, name));
  const Value layout = graph.field(parts, "layout");
  const std::string_view dtype = graph.string(whole.dtype);
  if (dtype == "quint4x2" || dtype == "quint2x4" ||
      (layout.tag == Tag::string && graph.string(layout.index()) == "mkldnn")) {
    charge(graph.field(parts, "values"));
  }
  const Value components = graph.field(parts, "components");
  const Node* list = components.tag == Tag::node ? &graph.nodes[components.word] : nullptr;
  for (u32 i = 0; list && i < list->count; ++i) {
    budget.charge(sizeof(TensorEntry));
    charge(graph.child(*list, i));
  }
}

}  // namespace sealift::core
