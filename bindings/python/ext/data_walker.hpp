#pragma once

#include <algorithm>
#include <bit>
#include <sealift/graph/builder.hpp>

#include "python.hpp"

namespace sealift::python {

/// Writes Python's built-in data to a graph. ObjectWalker adds everything else.
class DataWalker : public Pinned {
 public:
  explicit DataWalker(Builder& builder) : builder_(builder) {}
  virtual ~DataWalker() {
    for (const Known& known : known_) Py_DECREF(known.object);
  }

  Value write(PyObject* object) {
    const PyTypeObject* const kind = Py_TYPE(object);
    if (kind == &PyUnicode_Type) return write_string(object);
    if (kind == &PyLong_Type) return write_integer(object);
    if (kind == &PyFloat_Type) return {Tag::float64, std::bit_cast<u64>(PyFloat_AS_DOUBLE(object))};
    if (object == Py_None) return {};
    if (kind == &PyBool_Type) return {Tag::boolean, object == Py_True ? 1U : 0U};
    return write_referenced(object);
  }

  /// The way to where a failure happened: (is_attribute, key or index), outermost first.
  nb::list path() const {
    nb::list steps;
    for (const Step& step : steps_) {
      if (step.key) steps.append(nb::make_tuple(step.is_attribute, nb::handle(step.key)));
      if (!step.key && step.index >= 0) steps.append(nb::make_tuple(false, step.index));
    }
    return steps;
  }

 protected:
  /// Left in place when an exception passes, so that path() can tell where it came from. Keys are
  /// kept alive by the containers that `known_` holds.
  struct Step {
    PyObject* key = nullptr;
    Py_ssize_t index = -1;
    bool is_attribute = false;
  };

  struct Known {
    PyObject* object;
    Value value;
    u32 unfinished_at;  ///< The depth at which its constructor's arguments are being written, or 0.
    bool awaits_index;
  };

  /// An object that is not built-in data. Calls remember() before it writes anything else.
  virtual Value write_other(PyObject* object) = 0;

  std::size_t remember(PyObject* object, Value value) {
    const bool is_string = PyUnicode_CheckExact(object);
    if (is_string) slot_of(object) = static_cast<u32>(known_.size());
    known_.push_back({Py_NewRef(object), value, 0, !is_string});
    return known_.size() - 1;
  }

  void hold(nb::handle object) { known_.push_back({object.inc_ref().ptr(), {}, 0, false}); }

  Builder::OpenNode open(PyObject* object) {
    const Builder::OpenNode node = builder_.open();
    remember(object, node.value());
    return node;
  }

  u32 named_type(std::string_view name) { return builder_.type(builder_.intern(name)); }

  void enter() {
    if (steps_.size() >= max_nesting) {
      fail(ErrorKind::limit, {"containers and objects nest more than ", max_nesting, " deep"});
    }
    check_stack(steps_.size());
    if (++entered_ % 65536 == 0) check(PyErr_CheckSignals());
    steps_.push_back({});
  }
  void leave() { steps_.truncate(steps_.size() - 1); }

  /// From here on, what is being written exists when it is loaded, so it can close a cycle.
  u32 mark_built() { return std::exchange(built_at_, static_cast<u32>(steps_.size())); }

  /// Pushes the keys and values of an exact dict, but for the key `skipped`.
  void push_dict(PyObject* dict, bool are_attributes, PyObject* skipped = nullptr) {
    const Py_ssize_t size = PyDict_GET_SIZE(dict);
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
      if (key != skipped) push_entry(key, value, are_attributes);
      if (PyDict_GET_SIZE(dict) != size)
        fail(ErrorKind::invalid, {"a dict changed while it was being saved"});
    }
  }

  void push_entry(PyObject* key, PyObject* value, bool is_attribute) {
    // Writing a key of any other type may run code that drops the value.
    if (!PyUnicode_CheckExact(key) && !PyLong_CheckExact(key)) hold(value);
    steps_.back() = {};
    builder_.push(write_key(key));
    steps_.back() = {key, -1, is_attribute};
    builder_.push(write(value));
  }

  void push_pairs(nb::handle pairs) {
    for (const nb::handle pair : pairs) {
      const nb::object both = checked(PySequence_Tuple(pair.ptr()));
      if (nb::len(both) != 2)
        fail(ErrorKind::invalid, {"__reduce__ gave an entry that is not a pair"});
      push_entry(both[0].ptr(), both[1].ptr(), false);
    }
  }

  /// Pushes the items of an exact list or tuple.
  void push_items(PyObject* sequence) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence); ++i) {
      steps_.back().index = i;
      builder_.push(write(PySequence_Fast_GET_ITEM(sequence, i)));
    }
  }

  Value write_dict(PyObject* dict, bool are_attributes, u32 type = 0) {
    const auto node = open(dict);
    if (PyDict_GET_SIZE(dict) != 0) {
      enter();
      const u32 outer = mark_built();
      type == 0 ? push_dict(dict, are_attributes)
                : push_pairs(call_method(dict, SEALIFT_NAME("items")));
      built_at_ = outer;
      leave();
    }
    return builder_.close(node, Kind::dict, type);
  }

  /// What has one reference is new, since `known_` would hold a second. So data that is a tree
  /// never needs its containers in the index, where each would cost a cache miss.
  const Known* find(PyObject* object) {
    if (Py_REFCNT(object) == 1) return nullptr;
    for (; !PyUnicode_CheckExact(object) && indexed_ < known_.size(); ++indexed_) {
      if (known_[indexed_].awaits_index) slot_of(known_[indexed_].object) = indexed_;
    }
    const u32 i = slot_of(object);
    return i == no_index ? nullptr : &known_[i];
  }

  Builder& builder_;
  Table<Known> known_;
  Table<Step> steps_;
  u32 built_at_ = 0;

 private:
  u32& slot_of(PyObject* object) { return index_[reinterpret_cast<std::uintptr_t>(object)]; }

  Value write_referenced(PyObject* object) {
    if (const Known* known = find(object)) {
      if (known->unfinished_at > built_at_) {
        fail(ErrorKind::invalid,
             {"an object is among the arguments that its __reduce__ needs to build it"});
      }
      return known->value;
    }
    const PyTypeObject* const kind = Py_TYPE(object);
    if (kind == &PyDict_Type) return write_dict(object, false);
    if (kind == &PyList_Type) return write_sequence(object, object, Kind::list);
    if (kind == &PyTuple_Type) return write_sequence(object, object, Kind::tuple);
    if (kind == &PyODict_Type && !has_attributes(object)) {
      if (ordered_dict_ == 0) ordered_dict_ = named_type("OrderedDict");
      return write_dict(object, false, ordered_dict_);
    }
    if (kind == &PySet_Type || kind == &PyFrozenSet_Type) return write_set(object);
    if (kind == &PyBytes_Type &&
        static_cast<std::size_t>(PyBytes_GET_SIZE(object)) < large_buffer) {
      const std::string_view bytes(PyBytes_AS_STRING(object),
                                   static_cast<std::size_t>(PyBytes_GET_SIZE(object)));
      return known_[remember(object, {Tag::bytes, builder_.add_string(bytes)})].value;
    }
    if (kind == &PyBytes_Type) return write_bulk(object, object, "bytes");
    if (kind == &PyByteArray_Type) return write_bulk(object, object, "bytearray");
    if (kind == &PyPickleBuffer_Type) return write_bulk(object, object, "buffer");
    return write_other(object);
  }

  static bool has_attributes(PyObject* object) {
    PyObject* const* attributes = _PyObject_GetDictPtr(object);
    return attributes && *attributes && PyDict_GET_SIZE(*attributes) != 0;
  }

  Value write_sequence(PyObject* object, PyObject* items, Kind kind, u32 type = 0) {
    const auto node = open(object);
    enter();
    const u32 outer = kind == Kind::tuple || type != 0 ? built_at_ : mark_built();
    push_items(items);
    built_at_ = outer;
    leave();
    return builder_.close(node, kind, type);
  }

  Value write_set(PyObject* set) {
    if (PySet_Check(set) && PySet_GET_SIZE(set) == 0) return builder_.close(open(set), Kind::set);
    const nb::object items = checked(PySequence_List(set));
    // The order of strings in a set differs from process to process.
    const std::span all(PySequence_Fast_ITEMS(items.ptr()), nb::len(items));
    if (std::ranges::all_of(all, [](PyObject* item) { return PyUnicode_CheckExact(item); })) {
      check(PyList_Sort(items.ptr()));
    }
    return write_sequence(set, items.ptr(), Kind::set,
                          PySet_Check(set) ? 0 : named_type("frozenset"));
  }

  /// Bytes that go out of band, where they lie.
  Value write_bulk(PyObject* object, PyObject* exporter, std::string_view type) {
    const auto node = open(object);
    nb::object memory = checked(PyMemoryView_FromObject(exporter));
    const ByteSpan bytes = bytes_in(memory);
    const u32 dtype = builder_.intern(dtype_in(memory));
    const Payload payload{bytes.data(), nullptr, builder_.keep(share(std::move(memory)))};
    builder_.push(builder_.add_buffer(bytes.size(), payload, dtype, builder_.intern("cpu")));
    return builder_.close(node, Kind::text, named_type(type));
  }

  Value write_integer(PyObject* number) {
    int overflow = 0;
    const long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow == 0) return {Tag::integer, static_cast<u64>(value)};
    const auto bits = nb::cast<std::size_t>(call_method(number, SEALIFT_NAME("bit_length")));
    if (overflow > 0 && bits == 64) return {Tag::unsigned_integer, to_u64(number)};
    const auto node = builder_.open();
    const nb::object bytes =
        nb::handle(number).attr("to_bytes")(bits / 8 + 1, "little", nb::arg("signed") = true);
    builder_.push(write(bytes.ptr()));
    return builder_.close(node, Kind::big_integer);
  }

  /// Keys recur, so even one with a single reference is remembered, which also keeps it alive.
  Value write_key(PyObject* key) {
    if (PyUnicode_CheckExact(key)) return write_shared_string(key);
    if (PyLong_CheckExact(key) || PyFloat_CheckExact(key)) hold(key);
    return write(key);
  }

  Value write_string(PyObject* string) {
    return Py_REFCNT(string) == 1 ? add_string(string) : write_shared_string(string);
  }

  Value write_shared_string(PyObject* string) {
    if (const Known* known = find(string)) return known->value;
    const Value value = add_string(string);
    remember(string, value);
    return value;
  }

  Value add_string(PyObject* string) {
    const auto length = static_cast<std::size_t>(PyUnicode_GET_LENGTH(string));
    if (PyUnicode_IS_ASCII(string) && length < large_buffer) {
      return {Tag::string,
              builder_.add_string({static_cast<const char*>(PyUnicode_DATA(string)), length})};
    }
    const nb::object bytes = checked(PyUnicode_AsEncodedString(string, "utf-8", "surrogatepass"));
    if (nb::len(bytes) >= large_buffer) return write_bulk(string, bytes.ptr(), "");
    return {Tag::string, builder_.add_string({PyBytes_AS_STRING(bytes.ptr()), nb::len(bytes)})};
  }

  IndexMap index_;
  u32 indexed_ = 0;
  u32 ordered_dict_ = 0;
  u64 entered_ = 0;
};

}  // namespace sealift::python
