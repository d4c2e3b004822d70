#pragma once

#include <cxxabi.h>

#include <memory>
#include <sealift/base/table.hpp>
#include <sealift/graph/graph.hpp>
#include <sealift/registry/registry.hpp>
#include <vector>

namespace sealift::core {

SEALIFT_COLD std::string demangle(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

/// What one walk remembers about each object, by its address or its index in the graph.
template <class Entry>
class Memo {
 public:
  /// Valid until the next add().
  Entry* find(u64 key) {
    const u32 i = indices_[key + 1];
    return i == no_index ? nullptr : &entries_[i];
  }
  Entry* find(const void* key) { return find(reinterpret_cast<std::uintptr_t>(key)); }

  Entry& add(u64 key, Entry entry) {
    indices_[key + 1] = static_cast<u32>(entries_.size());
    return entries_.emplace_back(std::move(entry));
  }
  Entry& add(const void* key, Entry entry) {
    return add(reinterpret_cast<std::uintptr_t>(key), std::move(entry));
  }

 private:
  IndexMap indices_;
  std::vector<Entry> entries_;
};

/// The addresses or indices that a walk has been to.
class Seen {
 public:
  bool contains(u64 key) { return marks_[key + 1] != no_index; }
  bool contains(const void* key) { return contains(reinterpret_cast<std::uintptr_t>(key)); }

  /// False if `key` was seen before.
  bool add(u64 key) { return std::exchange(marks_[key + 1], 0) == no_index; }
  bool add(const void* key) { return add(reinterpret_cast<std::uintptr_t>(key)); }

 private:
  IndexMap marks_;
};

/// What writing and reading share: where in the object the walk is, and the adapters' own state.
class Walk : public Pinned {
 public:
  /// The walk is inside a field or an element for as long as this lives.
  class Step : Pinned {
   public:
    Step(Walk& walk, std::string_view field) : Step(walk, field, 0, Form::field) {}
    Step(Walk& walk, u64 index) : Step(walk, {}, index, Form::index) {}
    ~Step() { walk_.step_ = parent_; }

   private:
    friend Walk;
    enum class Form : u8 { field, index };

    Step(Walk& walk, std::string_view field, u64 index, Form form)
        : walk_(walk),
          parent_(walk.step_),
          field_(field),
          index_(index),
          depth_(parent_ ? parent_->depth_ + 1 : 1),
          form_(form) {
      if (depth_ > max_depth) walk.fail_depth();
      walk.step_ = this;
    }

    Walk& walk_;
    const Step* parent_;
    std::string_view field_;
    u64 index_;
    u32 depth_;
    Form form_;
  };

  /// State that an adapter keeps for one walk, so that programs pay only for what they use.
  class State : public Pinned {
   public:
    virtual ~State() = default;
    /// Called after writing, and between the phases of a restore.
    virtual void advance() {}

   private:
    friend Walk;
    State* next_ = nullptr;
  };

  const Registry& registry() const { return registry_; }

  /// A place such as "model.layers[3].weight", or that of `last` within it.
  SEALIFT_COLD std::string location(std::string_view last = {}) const {
    std::string where;
    append_location(where, step_);
    if (!last.empty()) append(where, {where.empty() ? "" : ".", last});
    return where;
  }

  [[noreturn]] SEALIFT_COLD void fail(ErrorKind kind, Pieces pieces) const {
    core::fail(kind,
               {step_ ? "at " : "", location().c_str(), step_ ? ": " : "", text(pieces).c_str()});
  }

  /// A number that an adapter has noted under the address `key`, or no_index.
  SEALIFT_OUTLINE u32& noted(const void* key) {
    return notes_[reinterpret_cast<std::uintptr_t>(key)];
  }

 protected:
  explicit Walk(const Registry* registry) : registry_(registry ? *registry : sealift::registry()) {}
  [[gnu::cold, gnu::noinline]] ~Walk() {
    while (states_) delete std::exchange(states_, states_->next_);
  }

  template <class Kind, class Owner>
  Kind& state_of(Owner& owner) {
    for (State* state = states_; state; state = state->next_) {
      if (typeid(*state) == typeid(Kind)) return static_cast<Kind&>(*state);
    }
    State* made = new Kind(owner);
    made->next_ = std::exchange(states_, made);
    return static_cast<Kind&>(*made);
  }

  void advance_states() {
    for (State* state = states_; state; state = state->next_) state->advance();
  }

 private:
  SEALIFT_COLD static void append_location(std::string& where, const Step* step) {
    if (!step) return;
    append_location(where, step->parent_);
    if (step->depth_ == 32) where.append("...");
    if (step->depth_ >= 32) return;
    if (step->form_ == Step::Form::index)
      return append(where, {"[", static_cast<i64>(step->index_), "]"});
    append(where, {where.empty() ? "" : ".", step->field_});
  }

  [[noreturn]] SEALIFT_COLD void fail_depth() const {
    fail(ErrorKind::limit,
         {"values nest more than ", max_depth, " deep; keep a long chain in a container instead"});
  }

  const Registry& registry_;
  const Step* step_ = nullptr;
  State* states_ = nullptr;
  IndexMap notes_;
};

}  // namespace sealift::core
