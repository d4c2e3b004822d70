#pragma once

#include <array>
#include <vector>

#include "data_walker.hpp"
#include "tensor_export.hpp"

namespace sealift::python {

/// Writes any Python object. It asks a sealift._reduce.Reducer how, once for each type.
class ObjectWalker final : public DataWalker {
 public:
  /// How the objects of a type are written. Mirrors sealift._forms.Way.
  enum class Way : u8 { reduce, ask, tensor, parameter, described_tensor, attributes };
  /// What a type's reducer returned. Mirrors the classes of sealift._forms.
  enum class Form : u8 { reduced, imported, replaced, boxed, carried, record };

  ObjectWalker(Builder& builder, nb::handle reducer) : DataWalker(builder), reducer_(reducer) {}

  void finish(Value root) {
    if (tensors_) tensors_->finish();
    builder_.set_root(root);
  }

 private:
  using Slots = std::array<Value, slot_count>;

  struct Plan {
    Way way;
    bool is_module;
    bool has_own_state_dict;
    u32 name;
    u32 object_type;
    nb::object ask;
    nb::object version;
  };

  Value write_other(PyObject* object) override {
    const Plan plan = plan_for(object);
    switch (plan.way) {
      case Way::tensor:
      case Way::parameter:
      case Way::described_tensor:
        return write_tensor(object, plan.way);
      case Way::attributes:
        return write_object(object, plan, {}, {});
      case Way::reduce: {
        const nb::object reduced = nb::handle(object).attr(SEALIFT_NAME("__reduce_ex__"))(5);
        if (!PyUnicode_Check(reduced.ptr())) return write_object(object, plan, reduced, {});
        return write_form(object, plan, reducer_.attr("global_named")(nb::handle(object), reduced));
      }
      default:
        return write_form(object, plan, plan.ask(nb::handle(object)));
    }
  }

  const Plan& plan_for(PyObject* object) {
    const nb::handle kind = nb::handle(object).type();
    const auto key = reinterpret_cast<std::uintptr_t>(kind.ptr());
    if (const u32 known = plan_index_[key]; known != no_index) return plans_[known];
    const nb::object plan = reducer_.attr("plan")(kind);
    hold(kind);
    const u32 name = builder_.intern(view(plan[1]));
    plan_index_[key] = static_cast<u32>(plans_.size());
    return plans_.emplace_back(Plan{static_cast<Way>(nb::cast<u8>(plan[0])),
                                    nb::cast<bool>(plan[3]), nb::cast<bool>(plan[4]), name,
                                    object_type(name), plan[2], plan[5]});
  }

  u32 object_type(u32 name) {
    if (slot_names_.empty()) {
      for (const char* slot :
           {"content", "class", "call", "args", "state", "items", "entries", "setter"}) {
        slot_names_.push_back(builder_.intern(slot));
      }
    }
    return builder_.type(name, 1, slot_names_);
  }

  Value write_form(PyObject* object, const Plan& plan, const nb::object& form) {
    switch (static_cast<Form>(nb::cast<u8>(attribute(form, SEALIFT_NAME("FORM"))))) {
      case Form::reduced:
        return write_object(object, plan, form[0], form[1]);
      case Form::carried:
        return write_object(object, plan, form[0], form[1], Kind::code);
      case Form::imported:
        return write_children(object, form, Kind::import, 0);
      case Form::boxed:
        return write_children(object, nb::make_tuple(form[1]), Kind::box,
                              named_type(view(form[0])));
      case Form::record:
        return write_record(object, form[2], static_cast<Kind>(nb::cast<u32>(form[0])),
                            builder_.intern(view(form[1])));
      default: {
        enter();
        const Value value = write(nb::object(form[0]).ptr());
        leave();
        remember(object, value);
        return value;
      }
    }
  }

  /// A node whose children must all exist before it does.
  Value write_children(PyObject* object, nb::handle children, Kind kind, u32 type) {
    const auto node = builder_.open();
    const std::size_t known = remember(object, node.value());
    enter();
    known_[known].unfinished_at = static_cast<u32>(steps_.size());
    for (const nb::handle child : children) builder_.push(write(child.ptr()));
    known_[known].unfinished_at = 0;
    leave();
    return builder_.close(node, kind, type);
  }

  Value write_record(PyObject* object, nb::handle fields, Kind kind, u32 name) {
    const auto node = open(object);
    hold(fields);
    enter();
    Table<u32> names;
    for (const auto [key, value] : nb::borrow<nb::dict>(fields)) {
      steps_.back() = {key.ptr(), -1, true};
      names.push_back(builder_.intern(view(key)));
      builder_.push(write(value.ptr()));
    }
    leave();
    return builder_.close(node, kind, builder_.type(name, 1, names));
  }

  Value write_tensor(PyObject* tensor, Way way) {
    if (!tensors_) tensors_.emplace(builder_, nb::module_::import_("sealift._torch.tensors"));
    u32 index = way == Way::described_tensor ? no_index
                                             : tensors_->add_plain(tensor, way == Way::parameter);
    nb::object extras;
    if (index == no_index) std::tie(index, extras) = tensors_->add_described(tensor);
    remember(tensor, {Tag::tensor, index});
    if (extras && nb::len(extras) != 0) {
      const u32 outer = mark_built();
      const u32 node = write_record(extras.ptr(), extras, Kind::record, 0).index();
      builder_.tensor(index).extras = node;
      built_at_ = outer;
    }
    return {Tag::tensor, index};
  }

  /// With no `reduced` tuple, the object is its class and its attributes.
  Value write_object(PyObject* object, const Plan& plan, nb::handle reduced,
                     nb::handle given_content, Kind kind = Kind::object) {
    const auto node = builder_.open();
    const std::size_t known = remember(object, node.value());
    if (plan.is_module) ++open_modules_;
    Slots slots{};
    enter();
    known_[known].unfinished_at = static_cast<u32>(steps_.size());
    if (reduced) write_constructor(reduced, slots);
    if (!reduced) slots[type] = write(nb::handle(object).type().ptr());
    known_[known].unfinished_at = 0;

    const u32 outer = mark_built();
    const Value attributes =
        reduced ? write_contents(reduced, slots) : slots[state] = write_attributes(object);
    if (plan.is_module) {
      slots[content] = write_module(
          object, plan, reduced && nb::len(reduced) > 2 ? nb::object(reduced[2]) : nb::none());
      --open_modules_;
    } else if (given_content && !given_content.is_none()) {
      slots[content] = write(given_content.ptr());
    } else if (slots[entries].tag != Tag::none || slots[items].tag != Tag::none) {
      slots[content] = slots[slots[entries].tag != Tag::none ? entries : items];
    } else {
      slots[content] = attributes;
    }
    built_at_ = outer;
    leave();
    for (const Value& slot : slots) builder_.push(slot);
    return builder_.close(node, kind, plan.object_type);
  }

  void write_constructor(nb::handle reduced, Slots& slots) {
    const std::size_t size = PyTuple_Check(reduced.ptr()) ? nb::len(reduced) : 0;
    if (size < 2 || size > 6 || !PyTuple_Check(PyTuple_GET_ITEM(reduced.ptr(), 1)) ||
        PyCallable_Check(PyTuple_GET_ITEM(reduced.ptr(), 0)) == 0) {
      fail(ErrorKind::invalid,
           {"__reduce__ must return a string, or a callable with a tuple of arguments"});
    }
    static PyObject* const new_object =
        nb::object(nb::module_::import_("copyreg").attr("__newobj__")).release().ptr();
    PyObject* const callable = PyTuple_GET_ITEM(reduced.ptr(), 0);
    nb::object arguments = nb::borrow(PyTuple_GET_ITEM(reduced.ptr(), 1));
    if (callable == new_object && nb::len(arguments) != 0) {
      slots[type] = write(PyTuple_GET_ITEM(arguments.ptr(), 0));
      arguments = checked(PyTuple_GetSlice(arguments.ptr(), 1, PY_SSIZE_T_MAX));
    } else {
      slots[call] = write(callable);
    }
    if (nb::len(arguments) != 0) slots[args] = write(arguments.ptr());
  }

  /// Returns the dict of attributes, if the state is or holds one.
  Value write_contents(nb::handle reduced, Slots& slots) {
    const auto part = [&](std::size_t i) {
      return i < nb::len(reduced) ? nb::object(reduced[i]) : nb::none();
    };
    if (const nb::object values = part(3); !values.is_none())
      slots[items] = write(checked(PySequence_List(values.ptr())).ptr());
    if (const nb::object pairs = part(4); !pairs.is_none()) {
      const auto node = builder_.open();
      push_pairs(pairs);
      steps_.back() = {};
      slots[entries] = builder_.close(node, Kind::dict);
    }
    slots[setter] = write(part(5).ptr());
    const nb::object saved = part(2);
    const bool has_slots =
        PyTuple_CheckExact(saved.ptr()) && nb::len(saved) == 2 && saved[0].is_none();
    const nb::object dict = has_slots ? nb::object(saved[1]) : saved;
    Value attributes;
    if (PyDict_CheckExact(dict.ptr()))
      attributes = find(dict.ptr()) ? write(dict.ptr()) : write_dict(dict.ptr(), true);
    slots[state] = write(saved.ptr());
    return attributes;
  }

  /// What torch.nn.Module.__getstate__ returns, without the copy.
  Value write_attributes(PyObject* module) {
    const nb::object dict = checked(PyObject_GenericGetDict(module, nullptr));
    const auto node = builder_.open();
    push_dict(dict.ptr(), true, SEALIFT_NAME("_compiled_call_impl"));
    steps_.back() = {};
    return builder_.close(node, Kind::dict);
  }

  /// The attributes whose tables of members are to be believed, or null. A module's own reduction
  /// may leave children out, and then they must not be written.
  nb::object tables_of(PyObject* module, const Plan& plan, nb::handle saved) {
    PyObject* const name = SEALIFT_NAME("_modules");
    if (PyDict_Check(saved.ptr()) && PyDict_GetItem(saved.ptr(), name)) return nb::borrow(saved);
    nb::object live = checked(PyObject_GenericGetDict(module, nullptr));
    PyObject* const children = PyDict_GetItem(live.ptr(), name);
    if (plan.way == Way::attributes || !children || !PyDict_Check(children)) return live;
    for (const auto [key, child] : nb::borrow<nb::dict>(children)) {
      if (!child.is_none() && !find(child.ptr())) return {};
    }
    return live;
  }

  /// The module as other languages see it. Its dicts are those of its attributes. Calling
  /// state_dict() is slow, so only an outermost module does, and only if that could differ.
  Value write_module(PyObject* module, const Plan& plan, nb::handle saved) {
    const nb::object attributes = tables_of(module, plan, saved);
    const auto member = [&](PyObject* name) {
      return attributes ? PyDict_GetItem(attributes.ptr(), name) : nullptr;
    };
    const auto is_filled = [&](PyObject* name) {
      return member(name) && PyObject_IsTrue(member(name)) == 1;
    };
    saw_own_state_dict_ |= plan.has_own_state_dict || !attributes ||
                           is_filled(SEALIFT_NAME("_state_dict_hooks")) ||
                           is_filled(SEALIFT_NAME("_state_dict_pre_hooks"));
    if (module_fields_.empty()) {
      for (const char* field :
           {"training", "version", "parameters", "buffers", "modules", "state_dict", "metadata"}) {
        module_fields_.push_back(builder_.intern(field));
      }
    }
    const auto node = builder_.open();
    const auto push_members = [&](PyObject* dict) {
      builder_.push(dict && PyDict_Check(dict) ? write(dict) : Value{});
    };
    builder_.push(write(nb::getattr(module, SEALIFT_NAME("training"), Py_True).ptr()));
    builder_.push(write(plan.version.ptr()));
    push_members(member(SEALIFT_NAME("_parameters")));
    push_members(is_filled(SEALIFT_NAME("_non_persistent_buffers_set"))
                     ? torch_modules().attr("persistent_buffers")(attributes).ptr()
                     : member(SEALIFT_NAME("_buffers")));
    push_members(member(SEALIFT_NAME("_modules")));
    const bool records_state_dict = saw_own_state_dict_ && open_modules_ == 1;
    if (records_state_dict) {
      for (const nb::handle part : torch_modules().attr("state_and_metadata")(nb::handle(module)))
        push_members(part.ptr());
    }
    return builder_.close(
        node, Kind::module,
        builder_.type(plan.name, 1, module_fields_.from(0).first(records_state_dict ? 7 : 5)));
  }

  static nb::object torch_modules() { return nb::module_::import_("sealift._torch.modules"); }

  nb::handle reducer_;
  IndexMap plan_index_;
  std::vector<Plan> plans_;
  Table<u32> slot_names_;
  Table<u32> module_fields_;
  std::optional<TensorExporter> tensors_;
  u32 open_modules_ = 0;
  /// Never reset: a later module may hold one that was written earlier.
  bool saw_own_state_dict_ = false;
};

}  // namespace sealift::python
