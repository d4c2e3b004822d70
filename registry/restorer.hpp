#pragma once

#include <sealift/registry/reader.hpp>
#include <string>
#include <vector>

namespace sealift {

/// What did not match in a restore. Each entry starts with the name of the part.
struct RestoreReport {
  std::vector<std::string> missing;     ///< In the target, but not in the message.
  std::vector<std::string> unexpected;  ///< In the message, but not in the target.
  std::vector<std::string> mismatched;  ///< In both, with another shape, dtype or kind.

  bool empty() const { return missing.empty() && unexpected.empty() && mismatched.empty(); }
};

namespace core {

/// Restores into live objects by walking the target three times. Only the last walk changes it.
///
/// Tensors, modules, optimizers and whatever holds one are "live": others refer to them, so they
/// are updated in place. All else is replaced.
class Restorer final : public Walk::State {
 public:
  enum class Phase : u8 {
    match,  ///< Pair each saved tensor with one in the target.
    check,  ///< Read everything else, and throw it away.
    apply,
  };

  explicit Restorer(Reader& reader) : reader_(reader) {}

  Phase phase = Phase::match;
  RestoreReport report;

  template <class T>
  void restore(Value value, T& target) {
    using Plain = std::remove_const_t<T>;
    if constexpr (requires(Plain& plain) { AdapterOf<T>::restore(reader_, value, plain); }) {
      // A constant handle to a module or tensor still refers to one that may change.
      auto& plain = const_cast<Plain&>(target);
      if constexpr (HasDefault<Plain> && std::is_move_constructible_v<Plain>) {
        if (!is_live(value)) return replace(value, target);
      }
      AdapterOf<T>::restore(reader_, reader_.prepare<T>(value), plain);
    } else {
      replace(value, target);
    }
  }

  template <class T>
  void replace(Value value, T& target) {
    if constexpr (std::is_const_v<T>) {
      if (phase == Phase::check) mismatch({"is constant, so it cannot be restored"});
    } else {
      if (phase == Phase::check) static_cast<void>(reader_.read<T>(value));
      if (phase == Phase::apply) reader_.read_into(value, target);
    }
  }

  template <class T>
  void restore_field(RecordReader& record, std::string_view name, T& target) {
    const Walk::Step step(reader_, name);
    if (Value value; record.take(name, value)) return restore(value, target);
    if (phase == Phase::check) report.missing.push_back(reader_.location());
  }

  void finish_record(const RecordReader& record) {
    if (phase != Phase::check) return;
    record.for_each_untaken(
        [&](std::string_view name) { report.unexpected.push_back(reader_.location(name)); });
  }

  /// Reports the current part, or its part `name`.
  SEALIFT_COLD void mismatch(Pieces why, std::string_view name = {}) {
    const std::string where = reader_.location(name);
    report.mismatched.push_back((where.empty() ? "the target" : where) + " " + text(why));
  }

  bool is_live(Value value) {
    if (value.tag != Tag::node) return value.tag == Tag::tensor;
    if (live_.empty()) find_live_nodes();
    return live_[value.word];
  }

 private:
  /// Spreads liveness from children to parents, so that cycles need no special care.
  SEALIFT_COLD void find_live_nodes() {
    struct Parent {
      u32 node;
      u32 next;
    };
    const Graph& graph = reader_.graph();
    Table<Parent> parents;
    Table<u32> first_parent;
    Table<u32> found;
    first_parent.extend_filled(graph.nodes.size(), 0xFF);
    live_.extend_filled(graph.nodes.size(), 0);
    for (u32 i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      if (node.kind >= Kind::module && node.kind <= Kind::scheduler) found.push_back(i);
      for (u32 j = 0; j < node.count; ++j) {
        const Value child = graph.child(node, j);
        if (child.tag == Tag::tensor) found.push_back(i);
        if (child.tag != Tag::node) continue;
        parents.push_back({i, first_parent[child.word]});
        first_parent[child.word] = static_cast<u32>(parents.size() - 1);
      }
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (std::exchange(live_[found[i]], true)) continue;
      for (u32 at = first_parent[found[i]]; at != no_index; at = parents[at].next) {
        found.push_back(parents[at].node);
      }
    }
  }

  Reader& reader_;
  Table<bool> live_;
};

}  // namespace core
}  // namespace sealift
