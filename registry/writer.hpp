#pragma once

#include <sealift/base/memory.hpp>
#include <sealift/graph/builder.hpp>
#include <sealift/registry/adapter.hpp>
#include <sealift/registry/walk.hpp>

namespace sealift::core {

/// Walks a C++ value and builds its graph.
class Writer : public Walk {
 public:
  /// While one is active, what is written may be gone before the encoder runs, and so is copied.
  class Transient : Pinned {
   public:
    explicit Transient(Writer& writer, bool active = true)
        : writer_(writer), before_(std::exchange(writer.transient_, writer.transient_ || active)) {}
    ~Transient() { writer_.transient_ = before_; }

   private:
    Writer& writer_;
    bool before_;
  };

  explicit Writer(const Registry* registry) : Walk(registry) {}

  Builder& builder() { return builder_; }

  template <class Kind>
  Kind& state() {
    return state_of<Kind>(*this);
  }

  template <class T>
  Value write(const T& value) {
    return AdapterOf<T>::write(*this, value);
  }

  /// Writes the next child of the open node. `label`, a name or an index, is for errors.
  template <class Label, class T>
  void add(const Label& label, const T& value) {
    const Step step(*this, label);
    builder_.push(write(value));
  }

  /// `bytes`, or a copy of them if they might not outlast the walk.
  SEALIFT_COLD Payload hold(ByteSpan bytes) {
    if (!transient_) return {bytes.data(), nullptr, no_index};
    Block copy = allocate(bytes.size());
    std::memcpy(copy.data, bytes.data(), bytes.size());
    return {copy.data, nullptr, builder_.keep(std::move(copy.owner))};
  }

  SEALIFT_OUTLINE Value string(std::string_view characters) {
    if (characters.size() < large_buffer) return {Tag::string, builder_.add_string(characters)};
    const auto node = builder_.open();
    const ByteSpan bytes(reinterpret_cast<const std::byte*>(characters.data()), characters.size());
    builder_.push(builder_.add_buffer(bytes.size(), hold(bytes), 0, builder_.intern("cpu")));
    return builder_.close(node, Kind::text);
  }

  /// Closes a record whose type name and field names are the constant `names`.
  SEALIFT_OUTLINE Value close_record(Builder::OpenNode node, Rows<std::string_view> names) {
    u32& type = noted(names.data());
    if (type == no_index) type = builder_.record_type(names);
    return builder_.close(node, Kind::record, type);
  }

  SEALIFT_COLD void finish(Value root) {
    advance_states();
    builder_.set_root(root);
  }

 private:
  friend class RecordWriter;

  Builder builder_;
  Table<u32> open_fields_;
  u32 last_checked_type_ = 0;
  bool transient_ = false;
};

/// Writes a node whose fields are named as they come.
class RecordWriter : Pinned {
 public:
  explicit RecordWriter(Writer& writer)
      : writer_(writer), node_(writer.builder().open()), first_(writer.open_fields_.size()) {}

  Value value() const { return node_.value(); }

  template <class T>
  void add(std::string_view name, const T& value) {
    const Walk::Step step(writer_, name);
    add_value(name, writer_.write(value));
  }

  SEALIFT_OUTLINE void add_value(std::string_view name, Value value) {
    writer_.open_fields_.push_back(writer_.builder().intern(name));
    writer_.builder().push(value);
  }

  SEALIFT_OUTLINE Value close(std::string_view name, u32 version = 1, Kind kind = Kind::record) {
    Builder& builder = writer_.builder();
    const u32 type = builder.type(builder.intern(name), version, writer_.open_fields_.from(first_));
    if (type > writer_.last_checked_type_) require_distinct_fields(type);
    writer_.open_fields_.truncate(first_);
    return builder.close(node_, kind, type);
  }

 private:
  /// Once for each type, not for each record.
  SEALIFT_COLD void require_distinct_fields(u32 type) {
    writer_.last_checked_type_ = type;
    Seen seen;
    for (const u32 field : writer_.open_fields_.from(first_)) {
      if (seen.add(field)) continue;
      writer_.fail(ErrorKind::invalid,
                   {"two fields are named '", writer_.builder().graph().string(field), "'"});
    }
  }

  Writer& writer_;
  Builder::OpenNode node_;
  std::size_t first_;
};

}  // namespace sealift::core
