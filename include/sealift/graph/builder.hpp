#pragma once

#include <cstring>
#include <memory>
#include <sealift/base/hash.hpp>
#include <sealift/base/table.hpp>
#include <sealift/device/device.hpp>
#include <sealift/error.hpp>
#include <sealift/graph/graph.hpp>
#include <sealift/version.hpp>
#include <vector>

namespace sealift::core {

/// A FlatBuffer must stay below 2 GiB.
inline constexpr u64 max_manifest_size = (u64{1} << 31) - 8;

[[noreturn]] SEALIFT_COLD void fail_manifest_size() {
  fail(ErrorKind::limit, {"the value's structure needs more than 2 GiB, not counting tensors and "
                          "arrays of numbers; split it, or keep bulk data in those"});
}

/// Produces any range of a buffer whose bytes do not lie ready in memory. Called from many threads.
class Gather : public Pinned {
 public:
  virtual ~Gather() = default;
  virtual void fill(u64 offset, MutableByteSpan out) const = 0;
};

/// Where a buffer's bytes come from: `gather` if there is one, else `data`.
struct Payload {
  const std::byte* data = nullptr;
  const Gather* gather = nullptr;
  /// From Builder::keep(). Without one, the bytes are valid only until the encoder returns.
  u32 owner = no_index;
  Device* device = nullptr;  ///< Where the bytes lie, unless that is host memory.
};

/// Collects a graph, depth first: open() a node, push() its children, close() it.
class Builder : Pinned {
 public:
  struct OpenNode {
    u32 index;
    std::size_t first_child;

    Value value() const { return {Tag::node, index}; }
  };

  SEALIFT_COLD Builder() {
    string_bounds_.push_back(0);
    intern({});
    types_.push_back({});
    note("sealift", SEALIFT_VERSION);
  }
  /// A finished copy of `graph`, with a payload for each of its buffers.
  Builder(const Graph& graph, Rows<Payload> payloads) {
    tags_.append(graph.tags);
    words_.append(graph.words);
    nodes_.append(graph.nodes);
    types_.append(graph.types);
    fields_.append(graph.fields);
    tensors_.append(graph.tensors);
    dims_.append(graph.dims);
    buffers_.append(graph.buffers);
    string_bounds_.append(graph.string_bounds);
    characters_.append(graph.characters);
    notes_.append(graph.notes);
    payloads_.append(payloads);
  }
  [[gnu::cold, gnu::noinline]] ~Builder() {
    for (const Gather* gather : gathers_) delete gather;
  }

  /// The node has its identity from here on, so its descendants can refer to it.
  OpenNode open() {
    nodes_.push_back({});
    return {static_cast<u32>(nodes_.size() - 1), pending_.size()};
  }

  void push(Value child) { pending_.push_back(child); }

  SEALIFT_OUTLINE Value close(OpenNode node, Kind kind, u32 type = 0) {
    const std::size_t count = pending_.size() - node.first_child;
    nodes_[node.index] = {kind, type, static_cast<u32>(tags_.size()), static_cast<u32>(count)};
    store(pending_.from(node.first_child));
    pending_.truncate(node.first_child);
    return node.value();
  }

  SEALIFT_OUTLINE u32 add_string(std::string_view string) {
    if (characters_.size() + string.size() > max_manifest_size) fail_manifest_size();
    characters_.append({string.data(), string.size()});
    string_bounds_.push_back(static_cast<u32>(characters_.size()));
    return static_cast<u32>(string_bounds_.size() - 2);
  }

  /// As add_string(), but stores equal strings once: for names.
  SEALIFT_OUTLINE u32 intern(std::string_view string) {
    u32& known = interned_[hash(string.data(), string.size()) | 1];
    if (known == no_index || string_at(known) != string) known = add_string(string);
    return known;
  }

  /// `name` and `fields` are interned strings.
  SEALIFT_OUTLINE u32 type(u32 name, u32 version = 0, Rows<u32> fields = {}) {
    const u64 key = hash(fields.data(), fields.size_bytes()) + (u64{version} << 33) + 2 * u64{name};
    u32& known = known_types_[key | 1];
    if (known != no_index && is_type(types_[known], name, version, fields)) return known;
    types_.push_back(
        {name, version, static_cast<u32>(fields_.size()), static_cast<u32>(fields.size())});
    fields_.append(fields);
    return known = static_cast<u32>(types_.size() - 1);
  }

  /// Version 1 of a record, given as its name and then its fields' names.
  SEALIFT_COLD u32 record_type(Rows<std::string_view> names) {
    Table<u32> interned;
    for (const std::string_view name : names) interned.push_back(intern(name));
    return type(interned[0], 1, interned.from(1));
  }

  SEALIFT_COLD Value add_buffer(u64 size, Payload payload, u32 dtype, u32 device) {
    buffers_.push_back({size, device, dtype});
    payloads_.push_back(payload);
    return {Tag::buffer, buffers_.size() - 1};
  }

  /// Takes the tensor's place in the graph; see TensorSet for its buffer.
  u32 add_tensor(TensorEntry entry, Rows<i64> shape, Rows<i64> strides) {
    entry.first_dim = static_cast<u32>(dims_.size());
    entry.rank = static_cast<u16>(shape.size());
    dims_.append(shape);
    dims_.append(strides);
    tensors_.push_back(entry);
    return static_cast<u32>(tensors_.size() - 1);
  }
  TensorEntry& tensor(u32 i) { return tensors_[i]; }
  i64* strides(const TensorEntry& entry) { return dims_.data() + entry.first_dim + entry.rank; }

  /// Holds `owner` for as long as the builder, or a frame that borrows from it, lives.
  SEALIFT_OUTLINE u32 keep(std::shared_ptr<const void> owner) {
    owners_.push_back(std::move(owner));
    return static_cast<u32>(owners_.size() - 1);
  }
  const Gather* keep_gather(std::unique_ptr<Gather> gather) {
    gathers_.push_back(gather.get());
    return gather.release();
  }
  const std::shared_ptr<const void>& owner(u32 i) const { return owners_[i]; }
  const Payload& payload(u32 buffer) const { return payloads_[buffer]; }

  void note(std::string_view key, std::string_view value) {
    notes_.push_back({intern(key), intern(value)});
  }

  /// The last call.
  void set_root(Value root) { store({&root, 1}); }

  /// Valid until the next change.
  SEALIFT_COLD Graph graph() const {
    return {tags_, words_,   nodes_,         types_,      fields_, tensors_,
            dims_, buffers_, string_bounds_, characters_, notes_};
  }

 private:
  SEALIFT_OUTLINE void store(Rows<Value> values) {
    if ((tags_.size() + values.size()) * 9 > max_manifest_size) fail_manifest_size();
    Tag* tag = tags_.extend(values.size());
    u64* word = words_.extend(values.size());
    for (const Value& value : values) {
      *tag++ = value.tag;
      *word++ = value.word;
    }
  }

  std::string_view string_at(u32 i) const {
    return {characters_.data() + string_bounds_[i], string_bounds_[i + 1] - string_bounds_[i]};
  }

  bool is_type(const Type& type, u32 name, u32 version, Rows<u32> fields) const {
    return type.name == name && type.version == version && type.field_count == fields.size() &&
           (fields.empty() ||
            std::memcmp(&fields_[type.first_field], fields.data(), fields.size_bytes()) == 0);
  }

  Table<Tag> tags_;
  Table<u64> words_;
  Table<Node> nodes_;
  Table<Type> types_;
  Table<u32> fields_;
  Table<TensorEntry> tensors_;
  Table<i64> dims_;
  Table<BufferEntry> buffers_;
  Table<u32> string_bounds_;
  Table<char> characters_;
  Table<Note> notes_;

  Table<Value> pending_;
  Table<Payload> payloads_;
  Table<const Gather*> gathers_;
  std::vector<std::shared_ptr<const void>> owners_;
  IndexMap interned_;
  IndexMap known_types_;
};

}  // namespace sealift::core
