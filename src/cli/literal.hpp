#pragma once

#include <unordered_set>

#include "values.hpp"

namespace sealift::cli {

/// A value and all that it holds on one line, much as Python would write it.
class Literal {
 public:
  /// What is past `room` bytes, or was written before, becomes "...".
  static std::string of(const Graph& graph, Value value, std::size_t room) {
    Literal literal(graph, room);
    literal.add(value, 0);
    return clip(literal.text_, room);
  }

 private:
  Literal(const Graph& graph, std::size_t room) : graph_(graph), room_(room) {}

  void add(Value value, int depth) {
    const Node* node = node_of(graph_, value);
    if (!node || is_opaque(node->kind)) {
      text_ += value_text(graph_, value, room_);
    } else if (graph_.node_of(content_of(graph_, value), Kind::module)) {
      text_ += type_text(graph_, value) + "(...)";
    } else if (depth == 32 || (node->count != 0 && !written_.insert(value.index()).second)) {
      text_ += "...";
    } else if (node->kind <= Kind::dict) {
      const auto kind = static_cast<u32>(node->kind);
      text_ += "[({{"[kind];
      add_children(value, depth);
      text_ += "])}}"[kind];
    } else {
      text_ += type_text(graph_, value) + '(';
      node->kind == Kind::object ? add_object(value, depth) : add_children(value, depth);
      text_ += ')';
    }
  }

  void add_children(Value value, int depth) {
    const bool is_dict = graph_.node_of(value, Kind::dict);
    for (u32 i = 0; i < child_count(graph_, value) && text_.size() <= room_; ++i) {
      if (i != 0) text_ += is_dict && i % 2 == 1 ? ": " : ", ";
      add(child(graph_, value, i), depth + 1);
    }
  }

  /// By what a load uses. Its content is only for other languages.
  void add_object(Value value, int depth) {
    const char* separator = "";
    for (const char* name : {"call", "args", "items", "entries", "state"}) {
      const Value part = field(graph_, value, name);
      if (part.tag == Tag::none || text_.size() > room_) continue;
      text_ += concat({std::exchange(separator, ", "), name, "="});
      add(part, depth + 1);
    }
  }

  const Graph& graph_;
  std::size_t room_;
  std::string text_;
  std::unordered_set<u32> written_;
};

}  // namespace sealift::cli
