#pragma once

#include <map>

#include "input.hpp"
#include "state.hpp"
#include "values.hpp"

namespace sealift::cli {

/// What two inputs have under one name.
struct Pair {
  std::string name;
  std::optional<Value> first;
  std::optional<Value> second;
  bool is_reordered = false;  ///< Two modules have the same children in different orders.
};

/// Walks two inputs side by side. It compares their small values, and lists the bulk data whose
/// bytes have yet to be compared.
class Pairing : Pinned {
 public:
  std::vector<Pair> tensors;  ///< The state dicts' entries, then all other pairs of tensors.
  std::vector<Pair> buffers;  ///< Arrays and long strings, of one size.
  std::vector<Pair> changed_values;
  u64 value_count = 0;

  Pairing(const Input& first, const Input& second, bool tensors_only)
      : a_{first.graph(), {}}, b_{second.graph(), {}} {
    pair_state_dicts(first.root(), second.root(), tensors_only);
    if (tensors_only) return;
    steps_.push_back({{}, first.root(), second.root(), no_index});
    walk(0);
    pair_metadata();
  }

 private:
  struct Side {
    const Graph& graph;
    std::vector<bool> is_unpaired;  ///< By tensor: only this state dict has one of its names.
  };

  struct Step {
    std::string label;
    std::optional<Value> a;
    std::optional<Value> b;
    u32 parent;
  };

  void pair_state_dicts(Value root_a, Value root_b, bool tensors_only) {
    const auto ignore = [](std::string_view, Value) {};
    const StateDict first(a_.graph, root_a, ignore);
    const StateDict second(b_.graph, root_b, ignore);
    a_.is_unpaired.resize(a_.graph.tensors.size());
    b_.is_unpaired.resize(b_.graph.tensors.size());
    tensors.reserve(first.entries().size());
    for (const auto& [name, tensor] : first.entries()) {
      Pair& pair = tensors.emplace_back(Pair{name, Value{Tag::tensor, tensor}, {}});
      if (const u32 other = second.find(name); other != no_index)
        pair.second = {Tag::tensor, other};
      if (!pair.second) a_.is_unpaired[tensor] = true;
    }
    for (const auto& [name, tensor] : second.entries()) {
      if (first.find(name) != no_index) continue;
      b_.is_unpaired[tensor] = true;
      tensors.push_back({name, {}, Value{Tag::tensor, tensor}});
    }
    for (const Pair& pair : tensors) {
      if (!pair.first || !pair.second || !is_new(*pair.first, *pair.second)) continue;
      if (tensors_only && !is_composite(a_.graph.tensors[pair.first->word])) continue;
      if (a_.graph.tensors[pair.first->word].extras == no_index &&
          b_.graph.tensors[pair.second->word].extras == no_index) {
        continue;
      }
      steps_.push_back({pair.name, pair.first, pair.second, no_index});
    }
    const auto with_extras = static_cast<u32>(steps_.size());
    for (u32 i = 0; i < with_extras; ++i) pair_members(i);
    walk(with_extras);
    steps_.clear();
  }

  bool is_new(Value a, Value b) {
    IndexMap& seen = seen_[static_cast<u8>(a.tag) - static_cast<u8>(Tag::node)];
    return std::exchange(seen[(a.word << 32 | b.word) + 1], 0) == no_index;
  }

  std::string name(u32 step) const {
    return path_of<Step>(steps_, step, [](const Step& row) { return row.label; });
  }

  /// Nearest first, so that a value with several names is reported under its shortest.
  void walk(u32 next) {
    for (; next < steps_.size(); ++next) {
      const std::optional<Value> a = steps_[next].a;
      const std::optional<Value> b = steps_[next].b;
      if (a && b) {
        compare(next, *a, *b);
      } else if ((a || b) && !is_listed(a_, a) && !is_listed(b_, b)) {
        report(next);
      }
    }
  }

  static bool is_listed(const Side& side, std::optional<Value> value) {
    return value && value->tag == Tag::tensor && side.is_unpaired[value->word];
  }

  void report(u32 step) {
    ++value_count;
    changed_values.push_back({name(step), steps_[step].a, steps_[step].b});
  }

  void check(u32 step, bool is_same) { is_same ? void(++value_count) : report(step); }

  void compare(u32 step, Value a, Value b) {
    if (a.tag != b.tag) return report(step);
    if (a.tag == Tag::string || a.tag == Tag::bytes)
      return check(step, a_.graph.string(a.index()) == b_.graph.string(b.index()));
    if (a.tag < Tag::node || a.tag > Tag::buffer) return check(step, a.word == b.word);
    if (!is_new(a, b)) return;
    if (a.tag == Tag::node) return compare_nodes(step, a, b);
    if (a.tag == Tag::tensor) {
      tensors.push_back({name(step), a, b});
      return pair_members(step);
    }
    if (a_.graph.buffers[a.word].size != b_.graph.buffers[b.word].size) return report(step);
    ++value_count;
    buffers.push_back({name(step), a, b});
  }

  void compare_nodes(u32 step, Value a, Value b) {
    const Node& x = a_.graph.nodes[a.word];
    const Node& y = b_.graph.nodes[b.word];
    const auto is_same_word = [&](u32 i) { return word(a_.graph, a, i) == word(b_.graph, b, i); };
    if (x.kind != y.kind) return report(step);
    if (x.kind == Kind::import) return check(step, is_same_word(0) && is_same_word(1));
    if (x.kind == Kind::code && word(a_.graph, a, 0) == "code") {
      // Bytecode holds a file's name and line numbers, which its digest leaves out.
      const auto digest = [](const Graph& graph, Value code) {
        return word(graph, field(graph, code, "args"), 2);
      };
      const bool has_same_source = !word(a_.graph, a, 5).empty() && is_same_word(5);
      return check(step, has_same_source || digest(a_.graph, a) == digest(b_.graph, b));
    }
    if (a_.graph.type_name(x) != b_.graph.type_name(y)) {
      report(step);
      const auto kind = [](const Graph& graph, Value value) {
        const Node* content = node_of(graph, content_of(graph, value));
        return content ? content->kind : Kind::box;
      };
      if (kind(a_.graph, a) != kind(b_.graph, b)) return;
    }
    if (x.kind == Kind::module && are_reordered(a, b)) {
      report(step);
      changed_values.back().is_reordered = true;
    }
    pair_members(step);
  }

  /// A Sequential runs its children in their order.
  bool are_reordered(Value a, Value b) {
    const auto names = [this](const Graph& graph, Value module) {
      Table<Edge> edges;
      add_entries(graph, field(graph, module, "modules"), Follow::state, edges);
      work_ += edges.size();
      std::vector<std::string_view> found;
      for (const Edge& edge : edges) found.push_back(string_of(graph, edge.label));
      return found;
    };
    std::vector<std::string_view> first = names(a_.graph, a);
    std::vector<std::string_view> second = names(b_.graph, b);
    if (first == second) return false;
    std::ranges::sort(first);
    std::ranges::sort(second);
    return first == second;
  }

  static Table<Edge> members(const Graph& graph, Value value) {
    Table<Edge> edges;
    if (value.tag == Tag::tensor) {
      const u32 extras = graph.tensors[value.word].extras;
      if (extras != no_index) add_edges(graph, {Tag::node, extras}, Follow::everything, edges);
      const auto devices = std::ranges::remove_if(
          edges, [&](const Edge& edge) { return string_of(graph, edge.label) == "device"; });
      edges.truncate(edges.size() - devices.size());
      return edges;
    }
    add_edges(graph, value, Follow::everything, edges);
    const Value content = child(graph, value, 0);
    const bool is_module = graph.node_of(content, Kind::module);
    const bool has_attributes = graph.node_of(value, Kind::object) &&
                                (is_module || graph.node_of(content, Kind::optimizer));
    const bool is_code = graph.node_of(value, Kind::code);
    const bool is_class = is_code && word(graph, value, 0) == "class";
    Table<Edge> kept;
    for (const Edge& edge : edges) {
      if (has_attributes && string_of(graph, edge.label) == "state") {
        add_attributes(graph, edge, is_module, kept);
      } else if (is_class && string_of(graph, edge.label) == "args") {
        // The first two are the class's random ids and a digest of the rest.
        for (u32 i = 2; i < child_count(graph, edge.target); ++i)
          kept.push_back({edge.label, child(graph, edge.target, i)});
      } else if (!is_code || edge.target != content) {
        kept.push_back(edge);
      }
    }
    return kept;
  }

  /// Pairs members by label, and those that share a label in their order.
  void pair_members(u32 step) {
    const Table<Edge> first = members(a_.graph, *steps_[step].a);
    const Table<Edge> second = members(b_.graph, *steps_[step].b);
    // Two graphs that share their parts in different ways can have quadratically many pairs.
    work_ += first.size() + second.size();
    if (work_ > (u64{1} << 20) + 16 * (a_.graph.tags.size() + b_.graph.tags.size()))
      fail(ErrorKind::limit, {"the inputs' shared parts make too many pairs; try --tensors"});
    const auto key = [](const Graph& graph, const Edge& edge) {
      return std::tuple(edge.label.tag, edge.label.tag == Tag::integer ? edge.label.word : 0,
                        string_of(graph, edge.label));
    };
    const auto add = [&](const Graph& graph, Value label, std::optional<Value> a,
                         std::optional<Value> b) {
      steps_.push_back({label_text(graph, label), a, b, step});
    };
    std::size_t same = 0;
    for (; same < std::min(first.size(), second.size()); ++same) {
      if (key(a_.graph, first[same]) != key(b_.graph, second[same])) break;
      add(a_.graph, first[same].label, first[same].target, second[same].target);
    }
    std::multimap<std::tuple<Tag, u64, std::string_view>, Edge> rest;
    for (const Edge& edge : second.from(same)) rest.emplace(key(b_.graph, edge), edge);
    for (const Edge& edge : first.from(same)) {
      const auto match = rest.lower_bound(key(a_.graph, edge));
      const bool is_found = match != rest.end() && match->first == key(a_.graph, edge);
      add(a_.graph, edge.label, edge.target,
          is_found ? std::optional(match->second.target) : std::nullopt);
      if (is_found) rest.erase(match);
    }
    for (const auto& [label, edge] : rest) add(b_.graph, edge.label, std::nullopt, edge.target);
  }

  void pair_metadata() {
    std::map<std::string_view, Step> entries;
    for (const Side* side : {&a_, &b_}) {
      for (const Note& note : side->graph.notes) {
        const std::string_view key = side->graph.string(note.key);
        if (!key.starts_with(safetensors::note_prefix)) continue;
        Step& step = entries[key];
        step.label = dotted(safetensors::metadata_key, key.substr(safetensors::note_prefix.size()));
        step.parent = no_index;
        (side == &a_ ? step.a : step.b) = Value{Tag::string, note.value};
      }
    }
    steps_.clear();
    for (const auto& [key, step] : entries) steps_.push_back(step);
    walk(0);
  }

  Side a_;
  Side b_;
  std::vector<Step> steps_;
  IndexMap seen_[3];  ///< Pairs of nodes, of tensors and of buffers.
  u64 work_ = 0;
};

}  // namespace sealift::cli
