#pragma once

#include <sealift/graph/names.hpp>
#include <sealift/safetensors/open.hpp>

#include "object_builder.hpp"
#include "streams.hpp"

namespace sealift::python {

/// A message as Python sees it. A part of it is a pair of a tag and a word.
class OpenedMessage : Pinned {
 public:
  /// `from` is a path as bytes, a list of memoryviews, or a file's readinto method. For a
  /// reader of the weights `at` some name, it may also be safetensors.
  OpenedMessage(const nb::object& from, std::optional<std::string_view> at, bool zero_copy,
                bool verify, u64 max_bytes, nb::object policy)
      : frames_(from), source_(open(from, at, zero_copy)) {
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
    return builder_->build_all({&root, 1}, {.whole_tensors = true, .verify_rest = true})[0];
  }

  /// Checks the buffers that nothing has read yet.
  void verify() { builder_->buffers().load(true); }

  /// Ahead of building the parts one by one.
  void finish_stream() {
    if (decoder_->is_stream()) verify();
  }

  nb::list build(const nb::list& parts, bool whole_tensors, u8 memory) {
    Table<Value> values;
    for (const nb::handle part : parts) values.push_back(value_of(part));
    return builder_->build_all(values, {whole_tensors, static_cast<BufferLoader::Use>(memory)});
  }

  nb::object root() const { return part(graph().root()); }

  /// A part's kind (-1 for a scalar, -2 for a tensor), its type's name, and a tensor's flags.
  nb::tuple kind(nb::handle of) const {
    const Value value = value_of(of);
    if (value.tag == Tag::tensor) return nb::make_tuple(-2, "", graph().tensors[value.word].flags);
    if (value.tag != Tag::node) return nb::make_tuple(-1, "", 0);
    const Node& node = graph().nodes[value.word];
    return nb::make_tuple(static_cast<u32>(node.kind), lenient_string(graph().type_name(node)), 0);
  }

  /// A node's children or a tensor's extras, by field, key or position. A key that is neither a
  /// string nor an integer is given as a part.
  nb::dict children(nb::handle of) {
    const Value value = value_of(of);
    u32 index = value.tag == Tag::node ? value.index() : no_index;
    if (value.tag == Tag::tensor) index = graph().tensors[value.word].extras;
    nb::dict found;
    const Node* node = index == no_index ? nullptr : &graph().nodes[index];
    for (u32 i = 0; node && i < node->count; ++i) {
      Value label{Tag::integer, i};
      if (graph().has_fields(*node)) label = {Tag::string, graph().field_name(*node, i)};
      if (node->kind == Kind::dict) label = graph().child(*node, i++);
      const bool is_name = label.tag == Tag::string || label.tag == Tag::integer;
      found[is_name ? builder_->build(label) : part(label)] = part(graph().child(*node, i));
    }
    return found;
  }

  nb::object find(std::string_view name) const {
    return part(find_by_name(graph(), graph().root(), name));
  }

  /// The tensors and outermost modules below a part, with their dotted names.
  nb::list tensors_and_modules(nb::handle of) const {
    nb::list named;
    walk_names(graph(), value_of(of), Follow::state, [&](std::string_view name, Value value) {
      const bool is_wanted = value.tag == Tag::tensor || graph().node_of(value, Kind::module);
      if (is_wanted) named.append(nb::make_tuple(lenient_string(name), part(value)));
      return !is_wanted && value.tag == Tag::node;
    });
    return named;
  }

  /// Everything that the message would import: the node, and its words.
  nb::list imports() const {
    nb::list found;
    for (u32 i = 0; i < graph().nodes.size(); ++i) {
      const Node& node = graph().nodes[i];
      if (node.kind == Kind::import) found.append(nb::make_tuple(i, words_of(graph(), node)));
    }
    return found;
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

  static std::unique_ptr<Source> open(const nb::object& from, std::optional<std::string_view> at,
                                      bool zero_copy) {
    if (PyBytes_Check(from.ptr())) {
      const char* path = PyBytes_AS_STRING(from.ptr());
      const BulkWork work;
      return at ? open_weights(path, zero_copy, *at)
                : std::make_unique<FileSource>(path, zero_copy);
    }
    std::unique_ptr<Source> source = open_object(from, zero_copy);
    return at ? open_weights(std::move(source), *at) : std::move(source);
  }

  static std::unique_ptr<Source> open_object(const nb::object& from, bool zero_copy) {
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

  nb::object frames_;
  std::unique_ptr<Source> source_;
  std::optional<Decoder> decoder_;
  std::optional<ObjectBuilder> builder_;
  mutable std::optional<Reach> reach_;
};

}  // namespace sealift::python
