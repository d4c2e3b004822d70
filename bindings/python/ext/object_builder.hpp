#pragma once

#include <bit>
#include <sealift/graph/column.hpp>
#include <sealift/pipeline/composite.hpp>

#include "buffer_loader.hpp"
#include "sharing.hpp"
#include "survey.hpp"

namespace sealift::python {

/// Builds Python objects from a graph, each once.
class ObjectBuilder : Pinned {
 public:
  ObjectBuilder(Decoder& decoder, nb::object policy)
      : decoder_(decoder),
        graph_(decoder.graph()),
        policy_(std::move(policy)),
        assembler_(policy_.attr("assembler")),
        is_guarded_(nb::cast<bool>(assembler_.attr("is_guarded"))),
        sharing_(graph_, is_guarded_),
        buffers_(decoder, assembler_),
        objects_(graph_.nodes.size()),
        tensors_(graph_.tensors.size()),
        strings_(graph_.string_bounds.size()) {}

  BufferLoader& buffers() { return buffers_; }

  struct Options {
    bool whole_tensors = false;  ///< Else tensors are just their values.
    BufferLoader::Use memory = BufferLoader::Use::adopted;
    bool verify_rest = false;
  };

  /// Surveys, loads and builds the values.
  nb::list build_all(Rows<Value> values, Options options) {
    const NoCollection no_collection;
    whole_tensors_ = options.whole_tensors;
    Table<Value> wanted;
    Survey(graph_, objects_, surveyed_, policy_).run(values, whole_tensors_, [&](Value value) {
      wanted.push_back(value);
    });
    for (const Value value : wanted) buffers_.want(value, options.memory);
    buffers_.load(options.verify_rest);
    nb::list built;
    for (const Value value : values) built.append(build(value));
    if (nb::len(hooked_modules_) != 0)
      assembler_.attr("reserve_hook_ids")(std::exchange(hooked_modules_, {}));
    return built;
  }

  /// The node that was being built when an exception passed, or none.
  Value failed_at() const { return failed_at_; }

  nb::object build(Value value) {
    switch (value.tag) {
      case Tag::none:
        return nb::none();
      case Tag::boolean:
        return nb::bool_(value.word != 0);
      case Tag::integer:
        return checked(PyLong_FromLongLong(static_cast<i64>(value.word)));
      case Tag::unsigned_integer:
        return checked(PyLong_FromUnsignedLongLong(value.word));
      case Tag::float64:
        return checked(PyFloat_FromDouble(std::bit_cast<double>(value.word)));
      case Tag::float32:
        return checked(PyFloat_FromDouble(std::bit_cast<float>(value.index())));
      case Tag::string:
        return strings_[value.word] ? strings_[value.word]
                                    : strings_[value.word] = decode(graph_.string(value.index()));
      case Tag::bytes:
        decoder_.budget().charge(graph_.string(value.index()).size());
        return nb::bytes(graph_.string(value.index()).data(), graph_.string(value.index()).size());
      case Tag::node:
      case Tag::tensor: {
        const nb::object& known = (value.tag == Tag::node ? objects_ : tensors_)[value.word];
        if (!known) return build_nested(value);
        sharing_.include(value);
        return known;
      }
      default:
        fail(ErrorKind::damaged, {"a buffer or column stands in for a value"});
    }
  }

 private:
  /// C++ strings may hold any bytes; those that aren't text stay bytes.
  static nb::object decode(std::string_view text) {
    PyObject* string =
        PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogatepass");
    if (string || PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) == 0) return checked(string);
    PyErr_Clear();
    return nb::bytes(text.data(), text.size());
  }

  nb::object build_nested(Value value) {
    // Twice the writer's limit: a cycle through a tuple or a constructor is entered twice.
    if (++depth_ > 2 * max_nesting) fail(ErrorKind::limit, {"the message nests too deeply"});
    check_stack(depth_);
    if (++built_ % 65536 == 0) check(PyErr_CheckSignals());
    const Value outer = std::exchange(failed_at_, value);
    const Sharing::Extent so_far = sharing_.enter();
    nb::object made = value.tag == Tag::node
                          ? build_node(graph_.nodes[value.word], objects_[value.word])
                          : build_tensor(value);
    sharing_.leave(value, so_far);
    failed_at_ = outer;
    --depth_;
    return made;
  }

  nb::object child(const Node& node, u32 i) { return build(graph_.child(node, i)); }

  nb::object key(const Node& node, u32 i) {
    nb::object made = child(node, i);
    sharing_.before_hashing(graph_.child(node, i));
    return made;
  }

  /// What can be filled later goes into `known` first, so that cycles close. What cannot is built
  /// again inside the cycle, and that copy is kept.
  nb::object build_node(const Node& node, nb::object& known) {
    switch (node.kind) {
      case Kind::list:
        known = nb::list();
        for (u32 i = 0; i < node.count; ++i)
          check(PyList_Append(known.ptr(), child(node, i).ptr()));
        return known;
      case Kind::dict:
        return build_dict(node, known, false);
      case Kind::set:
        return build_set(node, known);
      case Kind::tuple:
        return keep(known, children(node));
      case Kind::object:
      case Kind::code:
        return build_object(node, known);
      default:
        return keep(known, build_rare(node, known));
    }
  }

  static nb::object keep(nb::object& known, const nb::object& made) {
    return known ? known : known = made;
  }

  nb::object children(const Node& node) {
    std::vector<nb::object> made;  // A tuple with gaps must not be seen by code that a child runs.
    made.reserve(node.count);
    for (u32 i = 0; i < node.count; ++i) made.push_back(child(node, i));
    nb::object tuple = checked(PyTuple_New(node.count));
    for (u32 i = 0; i < node.count; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, made[i].release().ptr());
    return tuple;
  }

  nb::object build_set(const Node& node, nb::object& known) {
    const bool is_frozen = node.type != 0;
    const nb::object set = checked(PySet_New(nullptr));
    if (!is_frozen) known = set;
    for (u32 i = 0; i < node.count; ++i) check(PySet_Add(set.ptr(), key(node, i).ptr()));
    return is_frozen ? keep(known, checked(PyFrozenSet_New(set.ptr()))) : set;
  }

  nb::object build_dict(const Node& node, nb::object& known, bool are_attributes) {
    const bool ordered = node.type != 0;
    known = checked(ordered ? PyODict_New() : PyDict_New());
    for (u32 i = 0; i < node.count; i += 2) {
      const Value saved = graph_.child(node, i);
      nb::object name = key(node, i);
      // Attribute lookup is fast only for interned names.
      if (are_attributes && saved.tag == Tag::string && PyUnicode_CheckExact(name.ptr()) &&
          !PyUnicode_CHECK_INTERNED(name.ptr())) {
        PyObject* interned = name.release().ptr();
        PyUnicode_InternInPlace(&interned);
        strings_[saved.word] = name = nb::steal(interned);
      }
      check((ordered ? PyODict_SetItem : PyDict_SetItem)(known.ptr(), name.ptr(),
                                                         child(node, i + 1).ptr()));
    }
    return known;
  }

  [[gnu::noinline]] nb::object build_rare(const Node& node, nb::object& known) {
    const std::string_view name = graph_.type_name(node);
    switch (node.kind) {
      case Kind::text: {
        nb::object bytes = buffers_.bytes(node);
        if (!name.empty() || !PyMemoryView_Check(bytes.ptr())) return bytes;
        const ByteSpan text = bytes_in(bytes);
        return decode({reinterpret_cast<const char*>(text.data()), text.size()});
      }
      case Kind::big_integer:
        return nb::handle(&PyLong_Type)
            .attr("from_bytes")(child(node, 0), "little", nb::arg("signed") = true);
      case Kind::variant:
        return child(node, 0);
      case Kind::box:
        if (name.empty()) return child(node, 0);
        return assembler_.attr("unbox")(lenient_string(name), child(node, 0),
                                        is_plain_record(graph_.child(node, 0)));
      case Kind::record:
        return build_record(node, known, [&](u32 i) { return child(node, i); });
      case Kind::packed:
        return build_rows(node);
      case Kind::module:
      case Kind::optimizer:
      case Kind::scheduler:
        fail(ErrorKind::unsupported, {"'", name,
                                      "' was saved from C++, so it has no Python class; use "
                                      "sealift.restore or sealift.load_state_dict"});
      default:
        fail(ErrorKind::unsupported,
             {"the message has a kind of value (", static_cast<u32>(node.kind),
              ") that sealift " SEALIFT_VERSION " lacks; upgrade sealift"});
    }
  }

  bool is_plain_record(Value value) const { return graph_.node_of(value, Kind::record) != nullptr; }

  /// A C++ struct: an object of the class registered under its name, or else a dict.
  nb::object build_record(const Node& node, nb::object& known, FunctionRef<nb::object(u32)> field) {
    const nb::object convert = assembler_.attr("converter")(lenient_string(graph_.type_name(node)));
    nb::dict fields;
    if (convert.is_none()) known = fields;
    for (u32 i = 0; i < node.count; ++i)
      fields[build({Tag::string, graph_.field_name(node, i)})] = field(i);
    return convert.is_none() ? nb::object(fields) : convert(fields);
  }

  nb::object build_rows(const Node& node) {
    const u32 buffer = graph_.child(node, 2).index();
    const u64 row_size = graph_.child(node, 1).word;
    const std::byte* const rows = decoder_.block(buffer).data;
    nb::list list;
    for (u64 at = 0; at < graph_.buffers[buffer].size; at += row_size) {
      u64 parts_left = 4 * row_size + 16;
      list.append(build_row(graph_.child(node, 0), {rows + at, row_size}, parts_left, 0));
    }
    return list;
  }

  nb::object build_row(Value prototype, ByteSpan row, u64& parts_left, u32 depth) {
    decoder_.budget().charge(32);
    if (prototype.tag == Tag::column) return build(Column::of(prototype).read(row));
    const Node* node = prototype.tag == Tag::node ? &graph_.nodes[prototype.word] : nullptr;
    if (!node || node->kind > Kind::record || parts_left-- == 0 || depth == 64) {
      fail(ErrorKind::damaged, {"a packed row is malformed"});
    }
    const auto part = [&](u32 i) {
      return build_row(graph_.child(*node, i), row, parts_left, depth + 1);
    };
    nb::object unshared;
    if (node->kind == Kind::record) return build_record(*node, unshared, part);
    nb::list parts;
    for (u32 i = 0; i < node->count; ++i) parts.append(part(i));
    return node->kind == Kind::tuple ? checked(PyList_AsTuple(parts.ptr())) : nb::object(parts);
  }

  [[gnu::noinline]] nb::object build_tensor(Value value) {
    const TensorEntry& saved = graph_.tensors[value.word];
    const auto extras = [&](bool parts) {
      nb::dict fields;
      const Node* node = saved.extras == no_index ? nullptr : &graph_.nodes[saved.extras];
      for (u32 i = 0; node && graph_.has_fields(*node) && i < node->count; ++i) {
        const Value name{Tag::string, graph_.field_name(*node, i)};
        if (Survey::is_part(graph_.string(name.index())) == parts)
          fields[build(name)] = child(*node, i);
      }
      return fields;
    };
    const bool is_composite = (saved.flags & TensorEntry::composite) != 0;
    if (is_composite && (saved.flags & (TensorEntry::conjugate | TensorEntry::negative)) != 0)
      fail(ErrorKind::damaged, {"a tensor that has parts is marked as a lazy view"});
    if (is_composite) charge_parts(graph_, saved, decoder_.budget());
    nb::object tensor = is_composite ? buffers_.helpers().attr("assemble")(
                                           buffers_.dtype(saved),
                                           BufferLoader::numbers(graph_.shape(saved)), extras(true))
                                     : buffers_.tensor(saved);
    if ((saved.flags & TensorEntry::conjugate) != 0) tensor = tensor.attr("conj")();
    if ((saved.flags & TensorEntry::negative) != 0)
      tensor = buffers_.helpers().attr("negated")(tensor);
    tensors_[value.word] = tensor;
    if (!whole_tensors_) return tensor;
    if ((saved.flags & TensorEntry::requires_grad) != 0)
      check(PyObject_SetAttr(tensor.ptr(), SEALIFT_NAME("requires_grad"), Py_True));
    if ((saved.flags & TensorEntry::parameter) != 0) {
      if (!parameter_) parameter_ = buffers_.helpers().attr("Parameter");
      check(PyObject_SetAttr(tensor.ptr(), SEALIFT_NAME("__class__"), parameter_.ptr()));
    }
    if (saved.extras != no_index) buffers_.helpers().attr("attach")(tensor, extras(false));
    return tensor;
  }

  /// Follows pickle's protocol. The survey has cleared every class and function that this calls.
  [[gnu::noinline]] nb::object build_object(const Node& node, nb::object& known) {
    const auto has = [&](Slot slot) { return graph_.child(node, slot).tag != Tag::none; };
    const nb::object maker = child(node, has(type) ? type : call);
    const nb::object arguments = has(args) ? child(node, args) : nb::tuple();
    if (known) return known;
    if (!PyTuple_Check(arguments.ptr()) ||
        (has(type) && (!PyType_Check(maker.ptr()) || !as_type(maker)->tp_new))) {
      fail(ErrorKind::damaged, {"an object is malformed"});
    }
    if (is_guarded_ && !has(type)) assembler_.attr("check_call")(maker, arguments);
    known = checked(has(type) ? as_type(maker)->tp_new(as_type(maker), arguments.ptr(), nullptr)
                              : PyObject_Call(maker.ptr(), arguments.ptr(), nullptr));
    const nb::object made = known;
    if (has(entries)) assembler_.attr("check_takes_entries")(made);
    if (has(items)) assembler_.attr("extend")(made, child(node, items));
    if (has(entries)) {
      const Node* pairs = graph_.node_of(graph_.child(node, entries), Kind::dict);
      for (u32 i = 0; pairs && i < pairs->count; i += 2) {
        const nb::object name = key(*pairs, i);
        check(PyObject_SetItem(made.ptr(), name.ptr(), child(*pairs, i + 1).ptr()));
      }
    }
    if (!has(state)) return made;
    const Value saved = graph_.child(node, state);
    const nb::object value = build_state(saved);
    if (is_guarded_ && has(setter))
      assembler_.attr("check_call")(child(node, setter), nb::make_tuple(made, value));
    has(setter) ? static_cast<void>(child(node, setter)(made, value)) : set_state(made, value);
    if (graph_.node_of(graph_.child(node, content), Kind::module)) note_hooks(made, value);
    return made;
  }

  nb::object build_state(Value saved) {
    const Node* attributes = graph_.node_of(saved, Kind::dict);
    if (!attributes || objects_[saved.word]) return build(saved);
    const Sharing::Extent so_far = sharing_.enter();
    nb::object made = build_dict(*attributes, objects_[saved.word], true);
    sharing_.leave(saved, so_far);
    return made;
  }

  static PyTypeObject* as_type(nb::handle type) {
    return reinterpret_cast<PyTypeObject*>(type.ptr());
  }

  void set_state(nb::handle object, nb::handle value) {
    const auto key = reinterpret_cast<std::uintptr_t>(object.type().ptr());
    if (setter_index_[key] == no_index) {
      setters_.emplace_back(nb::borrow(object.type()),
                            assembler_.attr("state_setter")(object.type()));
      setter_index_[key] = static_cast<u32>(setters_.size() - 1);
    }
    const nb::object set = setters_[setter_index_[key]].second;
    if (set.is_none() && PyDict_CheckExact(value.ptr())) {
      check(PyDict_Update(attribute(object, SEALIFT_NAME("__dict__")).ptr(), value.ptr()));
    } else {
      (set.is_none() ? nb::object(assembler_.attr("set_slots")) : set)(object, value);
    }
  }

  void note_hooks(nb::handle module, nb::handle attributes) {
    if (!PyDict_Check(attributes.ptr())) return;
    for (PyObject* name :
         {SEALIFT_NAME("_forward_hooks"), SEALIFT_NAME("_forward_pre_hooks"),
          SEALIFT_NAME("_backward_hooks"), SEALIFT_NAME("_backward_pre_hooks"),
          SEALIFT_NAME("_state_dict_hooks"), SEALIFT_NAME("_load_state_dict_pre_hooks")}) {
      PyObject* hooks = PyDict_GetItem(attributes.ptr(), name);
      if (hooks && PyDict_Check(hooks) && PyDict_GET_SIZE(hooks) != 0)
        return hooked_modules_.append(module);
    }
  }

  Decoder& decoder_;
  const Graph& graph_;
  nb::object policy_;
  nb::object assembler_;
  bool is_guarded_;
  Sharing sharing_;
  Table<u8> surveyed_;
  BufferLoader buffers_;
  std::vector<nb::object> objects_;
  std::vector<nb::object> tensors_;
  std::vector<nb::object> strings_;
  IndexMap setter_index_;
  std::vector<std::pair<nb::object, nb::object>> setters_;
  nb::list hooked_modules_;
  nb::object parameter_;
  Value failed_at_;
  u32 depth_ = 0;
  u64 built_ = 0;
  bool whole_tensors_ = true;
};

}  // namespace sealift::python
