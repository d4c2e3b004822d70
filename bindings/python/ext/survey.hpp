#pragma once

#include <sealift/base/table.hpp>
#include <vector>

#include "python.hpp"

namespace sealift::python {

/// A node's children as strings; any other child is an empty one.
inline nb::list words_of(const Graph& graph, const Node& node) {
  nb::list words;
  for (u32 i = 0; i < node.count; ++i) {
    const Value word = graph.child(node, i);
    words.append(lenient_string(word.tag == Tag::string ? graph.string(word.index()) : ""));
  }
  return words;
}

/// Goes over everything that a load would build, before anything is built or run, and asks a
/// sealift._policy.Policy about each class, function and module that it meets.
class Survey : Pinned {
 public:
  /// What a message does with a class or function. Mirrors sealift._forms.Use.
  enum Use : u8 { held = 1, called = 2, filled = 4 };

  /// `objects` has a place for each node, and takes the ones that the policy supplies.
  /// `seen` is scratch space that each survey leaves clean, so that a small one takes little time.
  Survey(const Graph& graph, std::vector<nb::object>& objects, Table<u8>& seen, nb::handle policy)
      : graph_(graph), objects_(objects), policy_(policy), seen_(seen) {
    if (seen.empty()) seen.extend_filled(graph.nodes.size() + graph.tensors.size(), 0);
  }
  ~Survey() {
    for (u8* mark : marked_) *mark = 0;
  }

  /// Calls `found` for each tensor and text node. Of a tensor's extras, follows only its parts
  /// unless `whole_tensors`.
  void run(Rows<Value> roots, bool whole_tensors, FunctionRef<void(Value)> found) {
    for (std::size_t i = roots.size(); i-- > 0;) add(roots[i], held);
    while (!pending_.empty()) {
      const auto [value, use] = pending_.back();
      pending_.truncate(pending_.size() - 1);
      if (value.tag == Tag::tensor) {
        found(value);
        add_extras(graph_.tensors[value.word], whole_tensors);
      } else {
        visit(value, use, found);
      }
    }
    if (asked_) policy_.attr("conclude")();
  }

  /// Whether a field of a tensor's extras holds part of its values.
  static bool is_part(std::string_view field) {
    return field != "grad" && field != "class" && field != "attributes" && field != "hooks";
  }

 private:
  struct Pending {
    Value value;
    u8 use;
  };

  void add(Value value, u8 use) {
    if (use != held || value.tag == Tag::node || value.tag == Tag::tensor) add_part(value, use);
  }

  void add_part(Value value, u8 use) {
    const bool is_node = value.tag == Tag::node;
    const bool is_name = graph_.node_of(value, Kind::import) || graph_.node_of(value, Kind::code);
    if (use != held && !is_name && !std::exchange(saw_computed_call_, true)) {
      asked_ = true;
      policy_.attr("computed_call")();
    }
    if (!is_node && value.tag != Tag::tensor) return;
    u8& seen = seen_[is_node ? value.word : graph_.nodes.size() + value.word];
    const u8 wanted = is_name ? use : u8{held};
    if ((seen & wanted) != wanted) pending_.push_back({value, wanted});
    if (seen == 0) marked_.push_back(&seen);
    seen |= wanted;
  }

  void add_extras(const TensorEntry& tensor, bool whole) {
    if (tensor.extras == no_index) return;
    const Node& extras = graph_.nodes[tensor.extras];
    for (u32 i = 0; graph_.has_fields(extras) && i < extras.count; ++i) {
      const std::string_view field = graph_.string(graph_.field_name(extras, i));
      if (whole || is_part(field)) add(graph_.child(extras, i), field == "class" ? filled : held);
    }
  }

  void visit(Value value, u8 use, FunctionRef<void(Value)> found) {
    const Node& node = graph_.nodes[value.word];
    if (node.kind == Kind::text) return found(value);
    if (node.kind == Kind::import) {
      ask("imported", value, node, use);
      return;
    }
    if (node.kind != Kind::object && node.kind != Kind::code) {
      for (u32 i = node.count; i-- > 0;) add(graph_.child(node, i), held);
      return;
    }
    if (node.count != slot_count) fail(ErrorKind::damaged, {"an object is malformed"});
    if (node.kind == Kind::code) {
      const Node* about = graph_.node_of(graph_.child(node, content), Kind::tuple);
      if (!about) fail(ErrorKind::damaged, {"carried code is malformed"});
      if (!ask("carried", value, *about, use)) return;
    }
    const auto has = [&](Slot slot) { return graph_.child(node, slot).tag != Tag::none; };
    for (const Slot slot : {entries, items, state, args}) add(graph_.child(node, slot), held);
    if (has(setter)) add(graph_.child(node, setter), called);
    // What a call returns may be an object that already exists, so filling it needs leave too.
    const bool is_filled = has(state) || has(items) || has(entries);
    has(type) ? add(graph_.child(node, type), filled)
              : add(graph_.child(node, call), is_filled ? called | filled : called);
  }

  /// The policy answers with a tuple of the object to use, or True to build it from the message,
  /// or None to refuse it.
  bool ask(const char* question, Value value, const Node& about, u8 use) {
    asked_ = true;
    const nb::object answer = policy_.attr(question)(words_of(graph_, about), use, value.word);
    if (PyTuple_Check(answer.ptr())) objects_[value.word] = answer[0];
    return answer.is(Py_True);
  }

  const Graph& graph_;
  std::vector<nb::object>& objects_;
  nb::handle policy_;
  Table<u8>& seen_;
  Table<u8*> marked_;
  Table<Pending> pending_;
  bool asked_ = false;
  bool saw_computed_call_ = false;
};

}  // namespace sealift::python
