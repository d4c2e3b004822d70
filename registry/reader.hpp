#pragma once

#include <sealift/graph/column.hpp>
#include <sealift/pipeline/decoder.hpp>
#include <sealift/registry/adapter.hpp>
#include <sealift/registry/options.hpp>
#include <sealift/registry/walk.hpp>

namespace sealift::core {

/// Walks a graph and builds C++ values from it.
class Reader : public Walk {
 public:
  Reader(Decoder& decoder, Value root, const ReadOptions& options)
      : Walk(options.registry),
        devices(options.device),
        decoder_(decoder),
        graph_(decoder.graph()),
        root_(root),
        steps_left_((u64{1} << 24) + 64 * graph_.tags.size()) {}

  const DeviceMap& devices;
  /// The buffers of the tensors that will be read, unless they are in host memory already. The
  /// first adapter that can put them on a device loads them all.
  Rows<u32> unplaced;

  Decoder& decoder() { return decoder_; }
  const Graph& graph() const { return graph_; }
  /// The part of the message that is being read.
  Value root() const { return root_; }

  template <class Kind>
  Kind& state() {
    return state_of<Kind>(*this);
  }
  using Walk::advance_states;

  template <class T>
  std::remove_cv_t<T> read(Value value) {
    return AdapterOf<T>::read(*this, prepare<T>(value));
  }

  template <class T>
  void read_into(Value value, T& target) {
    if constexpr (requires { AdapterOf<T>::read_into(*this, value, target); }) {
      AdapterOf<T>::read_into(*this, prepare<T>(value), target);
    } else if constexpr (std::is_move_assignable_v<T>) {
      target = read<T>(value);
    } else {
      fail(ErrorKind::unsupported, {"a constant or unassignable member cannot be loaded"});
    }
  }

  /// As a `T` wants it: most types see through boxes.
  template <class T>
  Value prepare(Value value) {
    if constexpr (Nullable<T>) return value;
    return resolve(value);
  }

  /// Opens boxes and reads columns.
  Value resolve(Value value) {
    const bool indirect = value.tag == Tag::column || graph_.node_of(value, Kind::box);
    return indirect ? resolve_indirect(value) : value;
  }

  /// Opens one box, if `value` is one.
  Value unbox(Value value) const {
    const Node* box = graph_.node_of(value, Kind::box);
    return box ? graph_.child(*box, 0) : value;
  }

  bool is_in_row() const { return !row_.empty(); }

  /// Accounts for visiting `count` values. Without this, a few nodes that each refer twice to the
  /// next would take forever to read.
  void spend(u64 count) {
    if (count >= steps_left_) {
      fail(ErrorKind::limit, {"the message's shared parts expand to over 64 times its size"});
    }
    steps_left_ -= count + 1;
  }

  /// Fails unless `value` is a node of that kind. `expected` reads as "a module".
  const Node& node(Value value, Kind kind, const char* expected) {
    const Node* found = graph_.node_of(value, kind);
    if (!found) fail_found(expected, value);
    spend(found->count);
    return *found;
  }

  [[noreturn]] SEALIFT_COLD void fail_found(Piece expected, Value value) const {
    fail(ErrorKind::mismatch,
         {"expected ", expected, ", but the message has ", describe(value).c_str()});
  }

  SEALIFT_COLD std::string describe(Value value) const {
    static constexpr const char* tags[] = {
        "no value", "a bool", "an integer", "an integer", "a real number", "a real number",
        "a string", "bytes",  "",           "a tensor",   "a buffer",      "a column"};
    static constexpr const char* kinds[] = {"a list",   "a tuple",   "a set",        "a dict",
                                            "a record", "a pointer", "a variant",    "a list",
                                            "a string", "a module",  "an optimizer", "a scheduler"};
    if (value.tag != Tag::node) return text({tags[static_cast<u8>(value.tag)]});
    const Node& found = graph_.nodes[value.word];
    const std::string_view name = graph_.type_name(found);
    return text({found.kind <= Kind::scheduler ? kinds[static_cast<u32>(found.kind)] : "an object",
                 name.empty() ? "" : " of type ", name});
  }

 private:
  friend class Items;

  SEALIFT_OUTLINE Value resolve_indirect(Value value) {
    for (u64 hops = 0; const Node* box = graph_.node_of(value, Kind::box); ++hops) {
      if (hops == graph_.nodes.size()) fail(ErrorKind::mismatch, {"a pointer points to itself"});
      spend(1);
      value = graph_.child(*box, 0);
    }
    return value.tag == Tag::column ? Column::of(value).read(row_) : value;
  }

  Decoder& decoder_;
  const Graph& graph_;
  Value root_;
  u64 steps_left_;
  ByteSpan row_;
};

/// The elements of a list, tuple, set or packed node.
class Items : Pinned {
 public:
  SEALIFT_OUTLINE Items(Reader& reader, Value value)
      : reader_(reader), outer_row_(reader.row_), node_(find(reader, value)), size_(node_.count) {
    if (is_packed()) {
      reader.decoder().await(buffer());
      size_ = reader.graph().buffers[buffer()].size / row_size();
    }
    reader.spend(node_.count);
  }
  ~Items() { reader_.row_ = outer_row_; }

  std::size_t size() const { return size_; }
  bool is_packed() const { return node_.kind == Kind::packed; }
  Value prototype() const { return reader_.graph().child(node_, 0); }
  u64 row_size() const { return reader_.graph().child(node_, 1).word; }
  u32 buffer() const { return reader_.graph().child(node_, 2).index(); }

  /// An element must be read before the next is asked for.
  Value operator[](std::size_t i) { return is_packed() ? row(i) : reader_.graph().child(node_, i); }

  void require_size(std::size_t size) const {
    if (size != size_) {
      reader_.fail(ErrorKind::mismatch,
                   {"expected ", size, " elements, but the message has ", size_});
    }
  }

 private:
  static const Node& find(const Reader& reader, Value value) {
    const Node* node = value.tag == Tag::node ? &reader.graph().nodes[value.word] : nullptr;
    if (!node || (node->kind > Kind::set && node->kind != Kind::packed)) {
      reader.fail_found("a list", value);
    }
    return *node;
  }

  SEALIFT_OUTLINE Value row(std::size_t i) {
    if (rows_.empty()) {
      reader_.decoder().budget().charge(size_, row_size());
      reader_.decoder().read(buffer(), rows_.extend(size_ * row_size()));
      reader_.steps_left_ += 16 * rows_.size();  // Rows are data, which the budget has paid for.
    }
    reader_.row_ = {&rows_[i * row_size()], row_size()};
    return prototype();
  }

  Reader& reader_;
  ByteSpan outer_row_;
  const Node& node_;
  std::size_t size_;
  Table<std::byte> rows_;
};

/// The keys and values of a dict, or the names and fields of a record.
class Entries {
 public:
  SEALIFT_OUTLINE Entries(Reader& reader, Value value, Piece expected, Kind kind = Kind::record)
      : graph_(reader.graph()), node_(graph_.node_of(value, kind)) {
    if (!node_ && kind == Kind::record) node_ = graph_.node_of(value, Kind::dict);
    if (!node_) reader.fail_found(expected, value);
    reader.spend(node_->count);
  }

  bool is_dict() const { return node_->kind == Kind::dict; }
  u32 type() const { return node_->type; }
  u32 version() const { return graph_.types[node_->type].version; }
  u32 size() const { return is_dict() ? node_->count / 2 : node_->count; }
  Value value(u32 i) const { return graph_.child(*node_, is_dict() ? 2 * i + 1 : i); }
  Value key(u32 i) const {
    if (is_dict()) return graph_.child(*node_, 2 * std::size_t{i});
    return {Tag::string, graph_.field_name(*node_, i)};
  }
  /// Empty if the key is not a string.
  std::string_view name(u32 i) const {
    const Value found = key(i);
    return found.tag == Tag::string ? graph_.string(found.index()) : std::string_view();
  }

 private:
  const Graph& graph_;
  const Node* node_;
};

/// Takes a record's fields by name, and knows which ones nobody took.
class RecordReader : Pinned {
 public:
  RecordReader(Reader& reader, Value value, std::string_view type, Kind kind = Kind::record)
      : reader_(reader), entries_(reader, value, type, kind), type_(type) {}

  /// Promises that the fields will be taken in the order of `names`, a constant. Where the message
  /// has just those, they are then compared once and not for every record.
  SEALIFT_OUTLINE void expect(Rows<std::string_view> names) {
    if (entries_.is_dict()) return;
    u32& matching_type = reader_.noted(names.data());
    is_expected_ = matching_type == entries_.type();
    if (is_expected_ || names.size() != entries_.size()) return;
    for (u32 i = 0; i < names.size(); ++i) {
      if (entries_.name(i) != names[i]) return;
    }
    matching_type = entries_.type();
  }

  /// False if there is no such field.
  SEALIFT_OUTLINE bool take(std::string_view name, Value& value) {
    if (is_expected_ ||
        (taken_.empty() && in_order_ < entries_.size() && entries_.name(in_order_) == name)) {
      value = entries_.value(in_order_++);
      return true;
    }
    if (taken_.empty()) taken_.extend_filled(entries_.size(), 0);
    for (u32 i = 0; i < entries_.size(); ++i) {
      if (entries_.name(i) != name) continue;
      taken_[i] = true;
      value = entries_.value(i);
      return true;
    }
    return false;
  }

  SEALIFT_COLD bool has(std::string_view name) const {
    for (u32 i = 0; i < entries_.size(); ++i) {
      if (entries_.name(i) == name) return true;
    }
    return false;
  }

  Value require(std::string_view name) {
    Value value;
    if (!take(name, value)) fail_missing(name);
    return value;
  }

  template <class T>
  std::remove_cv_t<T> read(std::string_view name) {
    const Value value = require(name);
    const Walk::Step step(reader_, name);
    return reader_.read<T>(value);
  }

  /// Leaves `target` as it is if the message predates the field.
  template <class T>
  void read_into(std::string_view name, T& target) {
    Value value;
    if (take(name, value)) {
      const Walk::Step step(reader_, name);
      reader_.read_into(value, target);
    } else if constexpr (Required<T>) {
      fail_missing(name);
    }
  }

  /// The version that wrote the record. Fails if that is newer than `current`.
  u32 version(u32 current) const {
    if (entries_.version() > current) {
      reader_.fail(ErrorKind::unsupported,
                   {"the message has version ", entries_.version(), " of ", type_,
                    ", and this program knows version ", current, "; upgrade the program"});
    }
    return entries_.is_dict() ? current : entries_.version();
  }

  SEALIFT_OUTLINE void for_each_untaken(FunctionRef<void(std::string_view)> visit) const {
    for (u32 i = in_order_; i < entries_.size(); ++i) {
      if (taken_.empty() || !taken_[i]) visit(entries_.name(i));
    }
  }

  /// A dict has no version, and counts as current.
  bool is_older_than(u32 current) const {
    return !entries_.is_dict() && entries_.version() < current;
  }

  [[noreturn]] SEALIFT_COLD void fail_missing(std::string_view name) const {
    reader_.fail(ErrorKind::mismatch,
                 {type_, " needs the field '", name, "', which the message lacks"});
  }

  /// Fails if a field would be dropped.
  void finish() const {
    if (in_order_ != entries_.size()) check_untaken();
  }

 private:
  SEALIFT_COLD void check_untaken() const {
    std::string names;
    for_each_untaken([&](std::string_view name) {
      if (names.size() < 4096) append(names, {names.empty() ? "'" : ", '", name, "'"});
    });
    if (names.empty()) return;
    reader_.fail(
        ErrorKind::mismatch,
        {"the message has fields that ", type_, " lacks: ", names.c_str(),
         "; name them in its describe() with rename() or drop(), or read a part with .at"});
  }

  Reader& reader_;
  Entries entries_;
  std::string_view type_;
  bool is_expected_ = false;
  u32 in_order_ = 0;
  Table<bool> taken_;
};

}  // namespace sealift::core
