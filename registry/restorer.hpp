#pragma once

#include <sealift/registry/reader.hpp>
#include <sealift/registry/writer.hpp>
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
/// Whatever has the message's shape is updated in place, and the rest is loaded afresh. Tensors,
/// modules, optimizers and whatever holds one are "live": others refer to them, so there another
/// shape is a mismatch.
class Restorer final : public Walk::State {
 public:
  enum class Phase : u8 {
    match,  ///< Pair each saved tensor and pointee with one in the target.
    check,  ///< Read everything else, and throw it away.
    apply,
  };

  /// While one lives, the walk applies values to a stand-in for the target, and reports nothing.
  class Rehearsal : Pinned {
   public:
    explicit Rehearsal(Restorer& restorer) : restorer_(restorer) { set(Phase::apply); }
    ~Rehearsal() { set(Phase::check); }

   private:
    void set(Phase now) {
      restorer_.phase = now;
      restorer_.rehearsing_ = now == Phase::apply;
    }

    Restorer& restorer_;
  };

  explicit Restorer(Reader& reader) : reader_(reader) {}

  Phase phase = Phase::match;
  RestoreReport report;

  template <class T>
  void restore(Value value, T& target) {
    using Plain = std::remove_const_t<T>;
    if (phase == Phase::match && !has_identity(value)) return;
    if constexpr (requires(Plain& plain) { AdapterOf<T>::restore(reader_, value, plain); }) {
      // A constant handle to a module or tensor still refers to one that may change.
      if constexpr (std::is_const_v<T> && HasDefault<Plain>) {
        if (!is_live(value)) return replace(value, target);
      }
      AdapterOf<T>::restore(reader_, reader_.prepare<T>(value), const_cast<Plain&>(target));
    } else if constexpr (requires { requires !Packable<typename T::value_type>; }) {
      replace_sparing_modules(value, target);  // A set, multimap or queue.
    } else {
      replace(value, target);
    }
  }

  /// Loads `target` afresh.
  template <class T>
  void replace(Value value, T& target) {
    if constexpr (std::is_const_v<T>) {
      mismatch({"is constant, so it cannot be restored"});
    } else {
      if (phase == Phase::check) check(value, target);
      if (phase == Phase::apply) reader_.read_into(value, target);
    }
  }

  /// As replace(), unless that would leave the target without a module or optimizer that it has.
  template <class T>
  void replace_sparing_modules(Value value, T& target) {
    if (is_live(value) || !contents_of(target).modules) return replace(value, target);
    refuse_to_erase(value);
  }

  /// Whether a container of `Element` that has the message's shape keeps its elements.
  template <class Element>
  bool keeps(Value value) {
    return !Constant<Element> || is_live(value);
  }

  /// Whether a container that lacks the message's shape may be loaded afresh.
  template <class Element, class T>
  bool may_reshape(Value value, const T& target) {
    if (is_live(value)) return false;
    if constexpr (Packable<Element> || std::is_same_v<Element, std::string>) return true;
    const Contents contents = contents_of(target);
    return !contents.modules && !contents.tensors;
  }

  template <class T>
  void restore_field(RecordReader& record, std::string_view name, T& target) {
    const Walk::Step step(reader_, name);
    if (Value value; record.take(name, value)) return restore(value, target);
    missing();
  }

  void finish_record(const RecordReader& record) {
    record.for_each_untaken([&](std::string_view name) { unexpected(name); });
  }

  // Each reports the current part, or its part `name`, once however many walks find it.
  void missing(std::string_view name = {}) { add(report.missing, reader_.location(name)); }
  void unexpected(std::string_view name = {}) { add(report.unexpected, reader_.location(name)); }
  SEALIFT_COLD void mismatch(Pieces why, std::string_view name = {}) {
    const std::string where = reader_.location(name);
    add(report.mismatched, (where.empty() ? "the target" : where) + " " + text(why));
  }

  SEALIFT_COLD void refuse_to_erase(Value value) {
    mismatch({"is in use, but the message has ", reader_.describe(value).c_str(),
              "; reset it first to let it go"});
  }

  bool is_live(Value value) { return holds(value, live); }
  /// Whether the value is live, or has a pointer in it.
  bool has_identity(Value value) { return holds(value, live | pointer); }

 private:
  static constexpr u8 live = 1;
  static constexpr u8 pointer = 2;

  struct Contents {
    bool modules = false;  ///< Or optimizers, or schedulers.
    bool tensors = false;
  };

  static bool is_live_kind(Kind kind) { return kind >= Kind::module && kind <= Kind::scheduler; }

  /// Reads a `T` that nobody keeps. It may be too large for the stack.
  template <class T>
  void check(Value value, const T& target) {
    if constexpr (requires { AdapterOf<T>::check(reader_, value, target); }) {
      AdapterOf<T>::check(reader_, reader_.prepare<T>(value), target);
    } else if constexpr (sizeof(T) <= 256) {
      static_cast<void>(reader_.read<T>(value));
    } else if constexpr (HasDefault<T>) {
      reader_.read_into(value, *std::make_unique<T>());
    } else {
      delete new T(reader_.read<T>(value));
    }
  }

  /// Only writing a value shows what is behind its pointers and its describe().
  template <class T>
  Contents contents_of(const T& target) const {
    Writer writer(&reader_.registry());
    writer.write(target);
    const Graph graph = writer.builder().graph();
    Contents contents{false, !graph.tensors.empty()};
    for (const Node& node : graph.nodes) contents.modules |= is_live_kind(node.kind);
    return contents;
  }

  SEALIFT_COLD void add(std::vector<std::string>& list, std::string entry) {
    const u64 key = hash(entry.data(), entry.size()) + reinterpret_cast<std::uintptr_t>(&list);
    if (!rehearsing_ && reported_.add(key >> 1)) list.push_back(std::move(entry));
  }

  bool holds(Value value, u8 marks) {
    if (value.tag != Tag::node) return value.tag == Tag::tensor;
    if (marks_.empty()) mark_nodes();
    return (marks_[value.word] & marks) != 0;
  }

  /// Spreads the marks from children to parents, so that cycles need no special care.
  SEALIFT_COLD void mark_nodes() {
    struct Parent {
      u32 node;
      u32 next;
    };
    struct Found {
      u32 node;
      u8 mark;
    };
    const Graph& graph = reader_.graph();
    Table<Parent> parents;
    Table<u32> first_parent;
    Table<Found> found;
    first_parent.extend_filled(graph.nodes.size(), 0xFF);
    marks_.extend_filled(graph.nodes.size(), 0);
    for (u32 i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      if (is_live_kind(node.kind)) found.push_back({i, live});
      if (node.kind == Kind::box) found.push_back({i, pointer});
      for (u32 j = 0; j < node.count; ++j) {
        const Value child = graph.child(node, j);
        if (child.tag == Tag::tensor) found.push_back({i, live});
        if (child.tag != Tag::node) continue;
        parents.push_back({i, first_parent[child.word]});
        first_parent[child.word] = static_cast<u32>(parents.size() - 1);
      }
    }
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto [node, mark] = found[i];
      if ((marks_[node] & mark) != 0) continue;
      marks_[node] |= mark;
      for (u32 at = first_parent[node]; at != no_index; at = parents[at].next) {
        found.push_back({parents[at].node, mark});
      }
    }
  }

  Reader& reader_;
  Table<u8> marks_;
  Seen reported_;
  bool rehearsing_ = false;
};

}  // namespace core
}  // namespace sealift
