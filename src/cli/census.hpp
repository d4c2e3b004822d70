#pragma once

#include <map>

#include "state.hpp"
#include "values.hpp"

namespace sealift::cli {

/// Every tensor below a value, once, and which names share memory. No node is entered twice, so the
/// time is linear however the parts are shared.
class Census : Pinned {
 public:
  struct Tie {
    const char* kind;  ///< "tensor", "module" or "storage".
    std::string name;
    std::string other;
  };

  struct Total {
    u64 tensors = 0;
    u64 bytes = 0;
  };

  std::vector<NamedTensor> tensors;
  std::vector<Tie> ties;
  Total total;  ///< Counts each storage's bytes once.
  u64 parameters = 0;
  std::map<std::string_view, Total> by_dtype;
  std::map<std::string_view, Total> by_device;

  Census(const Graph& graph, Value root)
      : graph_(graph),
        row_of_tensor_(graph.tensors.size(), no_index),
        row_of_buffer_(graph.buffers.size(), no_index),
        is_entered_(graph.nodes.size()) {
    // Optimizers come second, so that a parameter has its model's name, and their links to it are
    // not taken for ties.
    std::vector<std::pair<std::string, Value>> optimizers;
    walk("", root, &optimizers);
    for (const auto& [name, optimizer] : optimizers) walk(name, optimizer, nullptr);
    add_extras();
    if (tensors.size() == graph.tensors.size()) return;
    const Reach reach(graph, root);
    for (const Reach::Visit& visit : reach.visits()) {
      const Value value = visit.edge.target;
      if (value.tag == Tag::tensor && !name_of(value)) add(reach.name(visit), value.index());
    }
  }

  /// A tensor's first name, or null.
  const std::string* name_of(Value tensor) const {
    const u32 row = row_of_tensor_[tensor.word];
    return row == no_index ? nullptr : &tensors[row].name;
  }

 private:
  void walk(const std::string& prefix, Value root,
            std::vector<std::pair<std::string, Value>>* optimizers) {
    // Each call costs as much as the graph has nodes, so a flood of optimizers is left to Reach.
    if (++walks_ > 64) return;
    walk_names(graph_, root, Follow::state, [&](std::string_view below, Value value) {
      const auto name = [&] { return prefix.empty() ? std::string(below) : dotted(prefix, below); };
      if (value.tag == Tag::tensor) {
        if (!name_of(value)) {
          add(name(), value.index());
        } else if (optimizers && *name_of(value) != below) {
          ties.push_back({"tensor", name(), *name_of(value)});
        }
      }
      if (value.tag != Tag::node) return false;
      if (optimizers && graph_.node_of(value, Kind::optimizer)) {
        optimizers->emplace_back(below, value);
        return false;
      }
      const Value content = content_of(graph_, value);
      if (graph_.node_of(content, Kind::module)) {
        const auto [first, is_new] = module_names_.try_emplace(content.index(), below);
        if (is_entered_[value.word] && !is_new) ties.push_back({"module", name(), first->second});
      }
      if (is_entered_[value.word]) return false;
      is_entered_[value.word] = true;
      return true;
    });
  }

  /// Names gradients, and the parts of composite tensors, after the tensors that have them.
  void add_extras() {
    for (std::size_t row = 0; row < tensors.size(); ++row) {
      const u32 extras = graph_.tensors[tensors[row].tensor].extras;
      if (extras == no_index || is_entered_[extras]) continue;
      is_entered_[extras] = true;
      Table<Edge> edges;
      add_edges(graph_, {Tag::node, extras}, Follow::state, edges);
      for (const auto& [label, target] : edges) {
        if (target.tag == Tag::tensor && !name_of(target))
          add(dotted(tensors[row].name, label_text(graph_, label)), target.index());
      }
    }
  }

  void add(std::string name, u32 index) {
    const TensorEntry& tensor = graph_.tensors[index];
    const auto row = row_of_tensor_[index] = static_cast<u32>(tensors.size());
    u64 bytes = 0;
    if (tensor.buffer != no_index) {
      u32& owner = row_of_buffer_[tensor.buffer];
      if (owner != no_index) ties.push_back({"storage", name, tensors[owner].name});
      if (owner == no_index) bytes = graph_.buffers[tensor.buffer].size;
      owner = std::min(owner, row);
    }
    if ((tensor.flags & TensorEntry::parameter) != 0) parameters += element_count(graph_, tensor);
    for (Total* sum :
         {&total, &by_dtype[graph_.string(tensor.dtype)], &by_device[device_of(graph_, tensor)]}) {
      ++sum->tensors;
      sum->bytes += bytes;
    }
    tensors.push_back({std::move(name), index});
  }

  const Graph& graph_;
  std::vector<u32> row_of_tensor_;
  std::vector<u32> row_of_buffer_;
  std::vector<bool> is_entered_;
  std::unordered_map<u32, std::string> module_names_;
  u32 walks_ = 0;
};

}  // namespace sealift::cli
