#pragma once

#include <sealift/graph/names.hpp>

#include "object_builder.hpp"
#include "streams.hpp"

namespace sealift::python {

/// A message as Python sees it. A part of it is a pair of a tag and a word.
class OpenedMessage : Pinned {
 public:
  /// `from` is a path as bytes, a list of memoryviews, or a file's readinto method.
  OpenedMessage(const nb::object& from, bool zero_copy, bool verify, u64 max_bytes,
                nb::object policy)
      : frames_(from), source_(open(from, zero_copy)) {
    // Python's files are called from one thread, which Ctrl-C can reach.
    const DecodeOptions options{nullptr, verify, source_->is_stream() ? 1U : 0U, max_bytes};
    {
      const BulkWork work(!PyList_Check(from.ptr()));
      decoder_.emplace(*source_, options);
    }
    builder_.emplace(*decoder_, std::move(policy));
  }

  nb::object load() {
    const Value root = graph().root();
    return builder_->build_all({&root, 1}, true, true)[0];
  }

  /// Checks all hashes, ahead of building the parts one by one.
  void verify() { builder_->buffers().load(true); }

  nb::list build(const nb::list& parts, bool whole_tensors) {
    Table<Value> values;
    for (const nb::handle part : parts) values.push_back(value_of(part));
    return builder_->build_all(values, whole_tensors, false);
  }

  nb::object root() const { return part(graph().root()); }

  /// The kind of what a part holds (-1 for a scalar, -2 for a tensor), and its type's name.
  nb::tuple kind(nb::handle of) const {
    const Value value = value_of(of);
    const Value held = content_of(value);
    const int number = held.tag == Tag::node     ? static_cast<int>(graph().nodes[held.word].kind)
                       : held.tag == Tag::tensor ? -2
                                                 : -1;
    return nb::make_tuple(
        number,
        lenient_string(value.tag == Tag::node ? graph().type_name(graph().nodes[value.word]) : ""));
  }

  /// The parts that a part holds, each with its field's name if it has one.
  nb::list children(nb::handle of) const {
    const Value held = content_of(value_of(of));
    nb::list list;
    const Node* node = held.tag == Tag::node ? &graph().nodes[held.word] : nullptr;
    for (u32 i = 0; node && i < node->count; ++i) {
      const nb::object name = graph().has_fields(*node)
                                  ? lenient_string(graph().string(graph().field_name(*node, i)))
                                  : nb::none();
      list.append(nb::make_tuple(name, part(graph().child(*node, i))));
    }
    return list;
  }

  /// The tensors below a part, with their dotted names.
  nb::list tensors(nb::handle of) const {
    nb::list named;
    walk_names(graph(), value_of(of), Follow::state, [&](std::string_view name, Value value) {
      if (value.tag == Tag::tensor) named.append(nb::make_tuple(lenient_string(name), part(value)));
      return value.tag == Tag::node;
    });
    return named;
  }

  /// The dotted name of a node, or of the part that a failed load was building.
  nb::object name_of(std::optional<u64> node) const {
    const Value wanted = node ? Value{Tag::node, *node} : builder_->failed_at();
    if (!reach_) reach_.emplace(graph(), graph().root());
    for (const Reach::Visit& visit : reach_->visits()) {
      if (visit.edge.target == wanted) return lenient_string(reach_->name(visit));
    }
    return nb::str("");
  }

  nb::object note(std::string_view key) const { return lenient_string(graph().note(key)); }

 private:
  const Graph& graph() const { return decoder_->graph(); }

  static std::unique_ptr<Source> open(const nb::object& from, bool zero_copy) {
    if (PyBytes_Check(from.ptr())) {
      const BulkWork work;
      return std::make_unique<FileSource>(PyBytes_AS_STRING(from.ptr()), zero_copy);
    }
    if (!PyList_Check(from.ptr())) return std::make_unique<FileObjectSource>(from);
    auto source = std::make_unique<FrameSource>();
    for (const nb::handle frame : from) {
      if (!PyMemoryView_Check(frame.ptr())) throw nb::type_error("a frame must be a memoryview");
      const bool adoptable = zero_copy && PyMemoryView_GET_BUFFER(frame.ptr())->readonly == 0;
      source->add(bytes_in(frame), adoptable ? share(nb::borrow(frame)) : nullptr);
    }
    return source;
  }

  static nb::object part(Value value) {
    return nb::make_tuple(static_cast<u8>(value.tag), value.word);
  }

  Value value_of(nb::handle of) const {
    const Value value{static_cast<Tag>(nb::cast<u8>(of[0])), to_u64(of[1])};
    const u64 end = value.tag == Tag::node     ? graph().nodes.size()
                    : value.tag == Tag::tensor ? graph().tensors.size()
                                               : graph().string_bounds.size() - 1;
    if (value.tag >= Tag::string && value.word >= end) throw nb::index_error("no such part");
    return value;
  }

  /// Sees through a Python object, or a C++ pointer, to what it holds.
  Value content_of(Value value) const {
    for (int hops = 0;
         hops < 8 && (graph().node_of(value, Kind::object) || graph().node_of(value, Kind::box));
         ++hops) {
      const Value held = graph().child(graph().nodes[value.word], 0);
      if (held.tag == Tag::none) break;
      value = held;
    }
    return value;
  }

  nb::object frames_;
  std::unique_ptr<Source> source_;
  std::optional<Decoder> decoder_;
  std::optional<ObjectBuilder> builder_;
  mutable std::optional<Reach> reach_;
};

}  // namespace sealift::python
